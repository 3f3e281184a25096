"""How far the value after a secret's name reaches: to the end of its quotes, brackets, block or line.

Where that is in doubt it reaches further, since a secret that is half masked looks safe.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .edits import Edit
from .secret_names import is_secret, is_secret_name, words_of
from .secret_shapes import MASK

QUOTED = re.compile(
    r'''(?:[bfruNE]|@(?="))?(?:"""(.*?)(?:"""|\Z)|\'\'\'(.*?)(?:\'\'\'|\Z)|\\"(.*?)(?:\\"|\Z)|`+([^`]*)`*'''
    r"""|"((?:[^"\\]|\\.?|"")*+)"?|'((?:[^'\\]|\\.?|'')*+)'?|[“„«]([^”“»]*).?)""",
    re.DOTALL,
)
_BRACKET_OR_STRING = re.compile(r"""[(\[{]|[)\]}]|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
# What joins a string to another that is a part of the same value, or that may stand in its place.
_JOINT = re.compile(r"[ \t]*(?:\\\r?\n\s*|(?:[+.]|->|\|\||\?\?|or|if [^\n]{1,80}? else)\s*)?(?=[bfru]?[\"'`])")
_GOES_ON = re.compile(r"\\''|[^\s,;.:&|)\]}<>/*?\\]|[,;.:&|)\]}<>/*?\\]+[A-Za-z0-9]+(?![\w\"'.-]*[=:>])")
_WORD = re.compile(r"[^\s]*")
_NEXT_LINE = re.compile(r"(?:[ \t]*\r?\n)+([ \t]*)([^\r\n]*)")
_BLOCK_MARK = re.compile(r"(?:![\w!]+ +)?(?:[|>][-+\d]{0,2})?[ \t]*(?:(?<=\s)#[^\r\n]*)?(?=\r?\n)")
_HERE_DOCUMENT = re.compile(r"<<[-~]?['\"]?(\w+)['\"]?\r?\n(.*?)(?:\r?\n[ \t]*\1\b|\Z)", re.DOTALL)
_ALONE_BELOW = re.compile(r"\s*(?:```\w*\s+)?(\S+)[ \t]*(?:[\r\n]|\Z)")
_ENTRY = re.compile(r"[\w.-]+(?::(?:\s|$)| ?= ?[^=\s])")
_OPENS_LINE = re.compile(
    r"""(?:[\s>#*_`+/-]|\d+[.:)]|<\w+>)*(?:(?:export|set|ENV|ARG|const|let|var|final) +)?(?:[\w-]+\.)*["']?"""
)
_CALL = re.compile(r"(?:await |new )?([A-Za-z_][\w.]*)(?=[(\[])")
_NAME_OF_CODE = re.compile(r"[A-Za-z0-9]+(?:[._]+[A-Za-z][A-Za-z0-9]*)+|[A-Z]*[a-z]{2,}(?:[A-Z]+[a-z]{2,})+")
_REFERENCE = re.compile(r"\$\{?[A-Z]+(?:_[A-Z]+)*\}?|\$?\{\{ *[\w.]+ *\}\}|(?:[a-z_]+\.)+(?P<name>[A-Za-z_]+)")
_PARAMETER = re.compile(r"\$\d|\?|%(?:\(\w+\))?s")  # of SQL
_SCALAR = re.compile(r"(?:[-+.\deE]+|null|None|[tT]rue|[fF]alse)\s*(?:[,}]|$)")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|digest) ")
_COMPLAINT = re.compile(
    r"(?i)(required|missing|invalid|incorrect|wrong|expired|failed|denied|rejected|revoked|unauthori[sz]ed|error|field"
    r"|must|should|cannot|none|flag|option|argument|expected|unknown|empty|unbound|str|string|SecretStr"
    r"|(?-i:(?:[A-Z][a-z]+)+(?:Error|Exception)))\W*"
)
_OF_A_FILE = re.compile(r"(?i)no such|permission denied|is a directory|not a directory|operation not")
_SMALL_WORD = re.compile(r"(?i)(is|was|has|not|no|too|the|this|an?|and|or)\W*")
_FAULT = re.compile(r"(?i)(short|long|weak|set|found|given|provided|valid|match)\W*")
_RANDOM = re.compile(r"(?=\S*\d)(?=\S*[A-Za-z])\S{6,}|[A-Za-z]*[a-z][A-Z][a-z]*[A-Z]\S{4,}|\w+[!@#$%^&*]+\w\S*|\d{20,}")

# What ends a value that has no quotes.
_LINE_END = r"[ \t]*(?:(?<!\\)\r?\n|\Z)"
_NEXT_FIELD = r""" [\w.-]+=|[,;] ["']?[\w .-]{1,40}["']?(?:=|: )"""
_COMMAND = (
    r" (?:--?[A-Za-z]|&& |\|\|? |\\\r?\n|\.{0,2}/\w"
    r"|(?:psql|pg_\w+|mysql\w*|python[\d.]*|pytest|uvx?|node|np[mx]|curl|docker|git|aws|kubectl|bash|sh)(?!\S))"
)
_CLOSING = r"[)\]}](?![^\s,;.)\]}])"
_SPACE = r"[,;.]?\s"


@dataclass(frozen=True)
class Naming:
    """A secret's name in a text, and the place where its value would start."""

    text: str
    name: str
    name_at: int
    sign: str  # what joins them, with its spaces
    start: int

    @property
    def before(self) -> str:
        """Of its line."""
        return self.text[max(0, self.name_at - 200) : self.name_at].rpartition("\n")[2]

    @property
    def opens_line(self) -> bool:
        return bool(_OPENS_LINE.fullmatch(self.before))

    @property
    def is_phrase(self) -> bool:
        """People choose these, and may put spaces in them."""
        return bool(re.search("pass|secret|pw|phrase|mnemonic", self.name.lower()))

    @property
    def is_variable(self) -> bool:
        """Of the environment."""
        return self.sign == "=" and self.name.isupper()

    @property
    def first_word(self) -> str:
        return self.text[self.start : end_of(_WORD, self.text, self.start)]

    def masks(self, start: int, end: int) -> Iterator[Edit]:
        if is_secret(self.name, self.text[start:end]):
            yield Edit(start, end, MASK)


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def looks_random(word: str) -> bool:
    """As a credential does, and no word of a sentence."""
    return bool(_RANDOM.fullmatch(word.strip("\"'`*.,;:()")))


def is_complaint(word: str) -> bool:
    """Such as the last word of `password: required`."""
    return bool(_COMPLAINT.fullmatch(word) or _SMALL_WORD.fullmatch(word))


def value_after(naming: Naming) -> Iterator[Edit]:
    text, start = naming.text, naming.start
    if quoted := QUOTED.match(text, start):
        yield from _in_quotes(naming, quoted)
    elif document := _HERE_DOCUMENT.match(text, start):
        yield from naming.masks(*document.span(2))
    elif mark := _BLOCK_MARK.match(text, start):
        yield from _below(naming, mark.end())
    elif text.startswith(("(", "[", "{"), start) and not _REFERENCE.match(text, start):
        yield from _in_brackets(naming)
    elif (end := _end_of_code(naming)) is not None:
        yield from _literals_in_code(naming, end)
    else:
        yield from _bare(naming)


def _in_quotes(naming: Naming, quoted: re.Match[str]) -> Iterator[Edit]:
    text = naming.text
    start, end = quoted.span(quoted.lastindex or 0)
    if _GOES_ON.match(text, quoted.end()):  # that quote was a part of it
        yield from naming.masks(naming.start, _bare_end(naming, quoted.end()))
    elif not _is_in_prose(naming, text[start:end]):
        yield from naming.masks(start, end)
        while (joint := _JOINT.match(text, quoted.end())) and (further := QUOTED.match(text, joint.end())):
            quoted = further
            yield from naming.masks(*quoted.span(quoted.lastindex or 0))


def _in_brackets(naming: Naming) -> Iterator[Edit]:
    end = _end_of_brackets(naming.text, naming.start) or len(naming.text)
    if not _quote_of_key(naming):
        end = _bare_end(naming, end)
    if naming.text[naming.start : end].strip("()[]{} ,"):
        yield _as_string(naming, end)


def _bare(naming: Naming) -> Iterator[Edit]:
    text, start = naming.text, naming.start
    end = _bare_end(naming, start)
    value = text[start:end].rstrip(",;")
    words = value.split()
    if not words or _is_reference(naming, value) or _PARAMETER.fullmatch(words[0]):
        return
    if not is_secret(naming.name, value if naming.is_phrase else words[0]):
        return
    if not _is_an_error(naming, words) and not _is_in_prose(naming, value):
        may_go_on = naming.opens_line and _NEXT_LINE.match(text, end)  # in YAML and INI, on lines that are indented
        yield _as_string(naming, _end_of_block(naming, end, takes_entries=False) if may_go_on else end)


def _below(naming: Naming, line_end: int) -> Iterator[Edit]:
    """A block that is indented under the name, or one word on a line of its own."""
    text = naming.text
    end = _end_of_block(naming, line_end, takes_entries=True) if naming.opens_line else line_end
    if _quote_of_key(naming) and (line := _NEXT_LINE.match(text, line_end)):
        yield from value_after(Naming(text, naming.name, naming.name_at, naming.sign, line.start(2)))
    elif end > line_end:
        yield from naming.masks(end - len(text[line_end:end].lstrip()), end)
    elif (word := _ALONE_BELOW.match(text, line_end)) and ":" in naming.sign and looks_random(word[1]):
        yield from naming.masks(*word.span(1))


def _end_of_block(naming: Naming, end: int, *, takes_entries: bool) -> int:
    column = len(naming.before) if naming.before.strip() == "-" else len(naming.before) - len(naming.before.lstrip())
    while line := _NEXT_LINE.match(naming.text, end):
        is_item = takes_entries and len(line[1]) == column and line[2].startswith("- ")
        if not (len(line[1]) > column or is_item) or (not takes_entries and _ENTRY.match(line[2])):
            break
        end = line.end()
    return end


def _bare_end(naming: Naming, start: int) -> int:
    """What stands before the name tells what kind of list it is in, and so what separates it from the next item."""
    before = naming.before
    is_header = re.search("authorization$|cookie", words_of(naming.name)) or _SCHEME.match(naming.text, naming.start)
    ends = [_LINE_END]
    if _quote_of_key(naming) and _SCALAR.match(naming.text, naming.start):
        ends.append(r"\s*[,}]")
    elif before.endswith(("?", "&")):
        ends.append(r"\s|&[\w.%\[\]-]+=")
    elif naming.opens_line:
        ends += [r" [\w.-]+=", _COMMAND] if naming.sign == "=" and not is_header else []
    elif is_header:
        ends += [r""", ["']?[\w-]+["']?: """, _COMMAND]
    else:
        ends += [_NEXT_FIELD, _COMMAND] if naming.is_phrase or naming.is_variable else [_SPACE]
        ends += [rf"{mark}[\w .-]+[=:]|{mark}$" for mark in ",;" if before.rstrip().endswith((mark, "(", "{"))]
    if sum(map(before.count, "([{")) > sum(map(before.count, ")]}")):
        ends.append(_CLOSING)
    end = re.compile("|".join(ends)).search(naming.text, start)
    assert end is not None
    return end.start()


def _end_of_brackets(text: str, start: int) -> int | None:
    depth = 0
    for mark in _BRACKET_OR_STRING.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth == 0:
            return mark.end()
    return None


def _end_of_code(naming: Naming) -> int | None:
    """Of a value that is a call or a look-up, such as `fetch_token(user)`."""
    call = _CALL.match(naming.text, naming.start)
    if call is None or naming.is_variable:
        return None
    if not (_NAME_OF_CODE.fullmatch(call[1]) or (call[1].isalpha() and call[1].islower() and " =" in naming.sign)):
        return None
    arguments = naming.text[call.end() : call.end() + 2000]
    end = _end_of_brackets(arguments, 0)
    if end is None or arguments[end : end + 1].isalnum() or re.match(r"\(\d+\)", arguments):
        return None
    return _bare_end(naming, call.end() + end)


def _literals_in_code(naming: Naming, end: int) -> Iterator[Edit]:
    """A default or an argument may be the secret itself. The name of a variable or a key is not."""
    for literal in _BRACKET_OR_STRING.finditer(naming.text, naming.start, end):
        inside = literal[0][1:-1]
        is_name = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", inside) or (inside.isidentifier() and is_secret_name(inside))
        if inside and not (is_name and not looks_random(inside)):
            yield from naming.masks(literal.start() + 1, literal.end() - 1)


def _is_reference(naming: Naming, value: str) -> bool:
    """Such as `${DB_PASSWORD}`, `settings.API_KEY` and `self.token = token`, which say where the secret is kept."""
    if value == naming.name and "=" in naming.sign and naming.before.endswith(("self.", "this.", "(", ", ")):
        return True
    reference = _REFERENCE.fullmatch(value)
    return bool(reference and is_secret_name(reference["name"] or value))


def _is_an_error(naming: Naming, words: list[str]) -> bool:
    """Such as `password: is too short`. A passphrase may begin with a small word too."""
    if ":" not in naming.sign or not is_complaint(words[0]) or (naming.opens_line and any(map(looks_random, words))):
        return False
    may_be_passphrase = naming.opens_line and len(words) > 3 and words[0].lower() not in ("must", "should", "cannot")
    telling = words[1:] if may_be_passphrase else words
    says_what = any(_COMPLAINT.fullmatch(word) or _FAULT.fullmatch(word) for word in telling)
    return says_what or len(words) == 1 or not naming.is_phrase


def _is_in_prose(naming: Naming, value: str) -> bool:
    """Such as `Unexpected token: '<'` and `/etc/passwd: Permission denied`."""
    if ":" not in naming.sign or _SCHEME.match(value):
        return False
    is_a_word = naming.name.isalpha()
    is_in_sentence = is_a_word and re.search(r"[A-Za-z] $", naming.before) and not naming.is_phrase
    is_in_path = re.search(r"\w/$", naming.before) and (is_a_word or _OF_A_FILE.match(value))
    could_be_credential = any(len(word) >= 20 or looks_random(word) for word in value.split()[:2])
    return bool(is_in_sentence or is_in_path) and not could_be_credential


def _quote_of_key(naming: Naming) -> str:
    """The quote that closes the name, where that is a key of JSON or of a dict."""
    key = re.match(r"""(\\?["'])\s*:""", naming.sign)
    return key[1] if key else ""


def _as_string(naming: Naming, end: int) -> Edit:
    """A number or a list that is masked in JSON becomes a string, so that the rest still parses."""
    quote = _quote_of_key(naming)
    return Edit(naming.start, end, f"{quote}{MASK}{quote}")
