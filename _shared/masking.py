"""What counts as a secret: by the name that it stands under, or by its shape inside a text."""

import re
from functools import lru_cache

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ANYWHERE = re.compile(
    r"(^|_)(\w*passw(or)?ds?|passphrase|secrets?|credentials?|apikeys?"
    r"|(api|private|access|aes|encryption|signing|license|master|auth|account|subscription)_keys?)(_|$)"
)
# Only as the last word: `token_count` and `auth_method` are not secrets.
_AT_THE_END = re.compile(
    r"(^|_)(\w*token|(access|refresh|auth|api|oauth)_tokens|jwt|pwd|auth|authorization|bearer|cookies?|(db|smtp)_pass)$"
)
SECRET_WORDS = f"{_ANYWHERE.pattern}|{_AT_THE_END.pattern}"  # of a name in lower_snake_case; Postgres reads it too

_URL_PASSWORD = re.compile(r"(://?[^\s:/?#]{0,256}:)(?!\d+(?:[/?#\s\"',]|$))[^\s\"']{1,512}(@)")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Za-z_][\w-]{1,63})\\?[\"']?[ \t]{0,4}[:=][ \t]{0,4}")
_ASSIGNED = re.compile(
    r"""\\"(?:(?!\\").)*(?:\\")?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|(?:(?:Bearer|Basic|Token) )?[^\s,;&"')\]}]+"""
)
_KNOWN_SHAPES = re.compile(
    r"\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[a-z]-[\w-]{10,}"
    r"|AKIA[A-Z0-9]{16}|AIza[\w-]{30,}|lsv2_\w{20,}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*)"
    r"|(?<=Bearer )[\w.~+/=-]{12,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = "_".join(_WORD.findall(name[-200:])).lower()
    return bool(_ANYWHERE.search(words) or _AT_THE_END.search(words))


def mask_text(text: str) -> str:
    """Hide URL passwords, `password=...` and its kin, and keys of well-known shapes."""
    if len(text) < 15 and ":" not in text and "=" not in text:  # too short for a key of any known shape
        return text
    if ":/" in text:  # a path that was a URL has lost one slash
        text = _URL_PASSWORD.sub(rf"\1{MASK}\2", text)
    text = _KNOWN_SHAPES.sub(MASK, text)
    parts, done = [], 0
    for name in _ASSIGNMENT.finditer(text):
        if name.start() >= done and is_secret_name(name[1]) and (value := _ASSIGNED.match(text, name.end())):
            quote = next((mark for mark in ('\\"', '"', "'") if value[0].startswith(mark)), "")
            parts += [text[done : value.start()], quote, MASK, quote]
            done = value.end()
    return "".join(parts) + text[done:]
