"""The same program exists in each language here. Tests find its lines by the marks at their ends."""

import os
import sys
import time


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y


def compute(a, b):
    point = Point(a, b)
    empty = []
    product = a * b  # product
    return product + len(empty) + point.x - a  # result


def big():
    numbers = list(range(1_000_000))
    text = "x" * 5_000_000
    return len(numbers) + len(text)  # big


def deep(depth):
    if depth == 0:
        return 0  # bottom
    return deep(depth - 1) + 1


def crash(divisor):
    return 100 // divisor  # crash


def spin():
    turns = 0
    print("spinning", flush=True)
    while True:
        turns += 1  # spin
        time.sleep(0.01)


def main(mode):
    if mode != "plain":
        return {"big": big, "deep": lambda: deep(100), "crash": lambda: crash(0), "spin": spin}[mode]()
    total = compute(6, 7)  # call
    for index in range(10):
        total += index  # loop
    print("total", total, os.environ.get("GREETING"), os.path.basename(os.getcwd()))
    return sys.exit(3)


main(sys.argv[1])
