"""Log messages. An adapter only fills in a record of values, so its format and its errors never pass for output."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from _shared.display import secret_names
from _shared.display.masking import MASK
from _shared.errors import WrongCall

MARK = "[log] "
FAILED = "\x15"  # in place of a value, before the reason
_SEPARATOR = "\x1f"
_RECORD = re.compile(rf"(?:> \[Go \d+\]: )?{_SEPARATOR}agent-debug (\d+)(.*){_SEPARATOR}\n?", re.DOTALL)
_SECRET = re.compile("\x1f\x02([^\x03]*)\x03?")  # a value in a kept line that only its field shows to be one
_TOKEN = re.compile(r"""\"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Template:
    texts: Sequence[str]  # before, between and after the fields
    fields: Sequence[str]

    def filled(self, values: Sequence[str]) -> str:
        """On one line, so that all of it has the mark."""
        shown = [_shown(field, value) for field, value in zip(self.fields, values, strict=False)]
        line = "".join(text + value for text, value in zip(self.texts, [*shown, ""], strict=False))
        return MARK + line.replace("\n", "\\n")


def _shown(field: str, value: str) -> str:
    text = value.removeprefix(FAILED)
    if gives_a_secret(field, text):
        text = "\x1f\x02" + text.replace("\x03", "") + "\x03"
    return f"<{field} failed: {text}>" if value.startswith(FAILED) else text


def masked(line: str, show_secrets: bool) -> str:
    return _SECRET.sub(r"\1" if show_secrets else MASK, line)


def template(message: str) -> Template:
    """As in an f-string, `{{` and `}}` are braces."""
    texts = [""]
    fields = []
    position = 0
    while position < len(message):
        if message.startswith(("{{", "}}"), position):
            texts[-1] += message[position]
            position += 2
        elif message[position] == "{":
            end = _closing_brace(message, position)
            fields.append(message[position + 1 : end])
            texts.append("")
            position = end + 1
        else:
            texts[-1] += message[position]
            position += 1
    return Template(texts, fields)


def _closing_brace(message: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(message, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0 and message[start + 1 : token.start()].strip():
            return token.start()
        if depth == 0:
            break
    raise WrongCall(
        f"the log message has a {{ that does not enclose an expression: {message[start:]}",
        "write {expression}, or {{ for a brace",
    )


def record(number: int, fields: Iterable[str]) -> str:
    """The log message that gives the fields' values, for the breakpoint of that number."""
    return _SEPARATOR.join(["", f"agent-debug {number}", *(f"{{{field}}}" for field in fields), ""])


def read(output: str) -> tuple[int, list[str]] | None:
    """The number and the values, if an adapter's output is a record."""
    found = _RECORD.fullmatch(output)
    return (int(found[1]), found[2].split(_SEPARATOR)[1:]) if found else None


def gives_a_secret(expression: str, value: str) -> bool:
    names_one = any(
        is_secret_value(name, value) for name in re.findall(r"(?<=['\"])[\w-]+(?=['\"])|[A-Za-z_]\w*", expression)
    )
    return names_one and not re.fullmatch(r"\s*(len|type|bool)\([^()]*\)\s*", expression)


def is_secret_value(name: str, value: str) -> bool:
    """A number under a name like `token` is a lexer's or a count."""
    is_number = re.fullmatch(r"-?[\d.]+", value) and not re.search(r"(?i)pass|pwd|secret|pin|otp|cvv|key", name)
    return secret_names.is_secret(name, value) and not (is_number and len(value) < 6)
