"""`.env` files, read as python-dotenv reads them. The backend may not have that package."""

import re
from collections.abc import Mapping
from pathlib import Path

from .decoding import CodePage, read_bytes, unicode_in

_LINE = re.compile(
    r"""^[^\S\n]*(?:export[^\S\n]+)?('[^'\n]+'|[^=\#\s']+)[^\S\n]*=([^\S\n]*+)
        (?:'((?:\\[\s\S]|[^'\\])*+)'|"((?:\\[\s\S]|[^"\\])*+)"|(?!['"])([^\n]*+))([^\n]*)""",
    re.MULTILINE | re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}
_REFERENCE = re.compile(r"\$\{([^}:]*)(?::-([^}]*))?\}")
_IN_CONFIG = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|^\$(\w+)$")


def expand(text: str, environment: Mapping[str, str]) -> str:
    """A setting's or a YAML file's `${NAME}` and `${NAME:-default}`."""
    return _IN_CONFIG.sub(lambda found: environment.get(found[1] or found[3]) or found[2] or "", text)


def read(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Only the values need a code page, so no comment can stop it."""
    code_page = CodePage()
    return {name: code_page.read(value) for name, value in parse(unicode_in(read_bytes(path)), environment).items()}


def parse(text: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables of one file. `${NAME}` takes the environment's value first, as the backend would see it."""
    found: dict[str, str] = {}
    for line in _LINE.finditer(text):
        name, gap, single, double, bare, rest = line.groups()
        if rest.strip() and not rest.strip().startswith("#"):  # python-dotenv drops a line that it cannot parse
            continue
        if single is not None:
            value = re.sub(r"\\([\\'])", r"\1", single)
        elif double is not None:
            value = re.sub(r"\\([\\'\"abfnrtv])", lambda mark: _ESCAPES.get(mark[1], mark[1]), double)
        else:
            value = re.sub(r"\s+#.*", "", gap + bare).strip()
        found[name.strip("'")] = _REFERENCE.sub(
            lambda ref: environment.get(ref[1], found.get(ref[1], ref[2] or "")), value
        )
    return found
