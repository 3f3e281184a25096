"""What --check allows."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Threshold:
    most: float
    is_share: bool  # of the threads; else it is a count of failures

    def is_crossed(self, failures: int, failing_threads: int, threads: int) -> bool:
        return failing_threads > self.most * threads if self.is_share else failures > self.most


def threshold(text: str) -> Threshold:
    """From `10`, `5%` or `0.05`."""
    if re.fullmatch(r"\d+", text):
        return Threshold(int(text), is_share=False)
    if re.fullmatch(r"0?\.\d+", text):
        return Threshold(float(text), is_share=True)
    if re.fullmatch(r"\d+(\.\d+)?%", text):
        return Threshold(float(text[:-1]) / 100, is_share=True)
    raise ValueError(f"{text!r} is neither a count such as 10 nor a rate such as 5%")
