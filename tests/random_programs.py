"""Python programs from seeds, one statement to a line. Each `see(n)` has its own number, and logs that it ran."""

import itertools
import random
import textwrap

SIMPLE = ["{e}", "x = {e}", "x += bool({e})", "assert {e}, {e}", "return {e}", "raise KeyError({e})", "pass"]
COMPOUND = [
    "if {e}:\n{b}",
    "if {e}:\n{b}\nelse:\n{b}",
    "if {e}:\n{b}\nelif {e}:\n{b}\nelse:\n{b}",
    "for _ in range(bool({e}) * 2):\n{b}\nelse:\n{b}",
    "while {e}:\n{b}\n    break",
    "try:\n{b}\nexcept KeyError:\n{b}\nelse:\n{b}\nfinally:\n    {e}",
    "with suppress(KeyError):\n{b}",
    "match {e}:\n    case 0:\n        {e}\n    case int() if {e}:\n        {e}",
    "def inner(x=0):\n{b}\nx = {e} and inner()",
    "class Inner:\n    field = {e}",
]
EXPRESSIONS = [
    "({e} if {e} else {e})",
    "({e} or {e})",
    "({e} and {e} and {e})",
    "(lambda: {e})()",
    "callable(lambda: {e})",
    "len([{e} for _ in range({see}) if {e}])",
    "len({{{e}: {e} for _ in range({see})}})",
    "any({e} for _ in range({see}))",
]


def program(seed):
    """The source of `main()`, which needs `see` and `suppress`."""
    chance, numbers = random.Random(seed), itertools.count(100)

    def filled(template, depth):
        text = template.replace("{{", "<").replace("}}", ">")
        for field, make in (("{see}", lambda _: f"see({next(numbers)})"), ("{e}", expression), ("{b}", block)):
            while field in text:
                text = text.replace(field, make(depth + 1), 1)
        return text.replace("<", "{").replace(">", "}")

    def expression(depth):
        return filled(chance.choice(EXPRESSIONS) if depth < 5 and chance.random() < 0.3 else "{see}", depth)

    def block(depth):
        kinds = SIMPLE[:3] * 3 + SIMPLE + (COMPOUND * 2 if depth < 3 else [])
        statements = [filled(chance.choice(kinds), depth) for _ in range(chance.randint(1, 3))]
        return textwrap.indent("\n".join(statements), "    ")

    return f"def main():\n    x = 0\n{block(0)}\n{block(0)}\n    return x\n"
