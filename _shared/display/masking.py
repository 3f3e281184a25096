"""Finding secrets inside a text or a list: by the name or flag before them, or by their shape."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .secret_names import is_secret, is_secret_name, may_name_a_secret, words_of

MASK = "***"
Span = tuple[int, int]

_QUOTED = r"""\\"(?:(?!\\").)*(?:\\")?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?"""
_VALUE = re.compile(rf"""(?:[bfru](?=["']))?({_QUOTED})|[^\s,;&"')\]}}]+""")
_SHELL_WORD = re.compile(rf"""({_QUOTED})|[^\s"']+""")
_Q = r"""\\?["']?"""  # a quote or none, perhaps inside a JSON string
_NAME = r"(?P<name>[A-Za-z_][\w-]{1,63})"
_TYPE = r":[ \t]{0,4}(?:str|bytes|string|String|SecretStr|Final|Optional|Annotated)\b[\w\[\]| .]{0,40}(?==)"
_ASSIGNMENT = re.compile(
    rf"(?<![\w-])-{{0,2}}{_NAME}{_Q}\]?(?:{_TYPE})?[ \t]{{0,4}}(?P<sign>=>|:=|={{1,3}}|:)[ \t]{{0,4}}"
)
# The value follows each of these, if the name is a secret's.
_OTHER_NAMINGS = [
    re.compile(rf"(?<![\w-])--?{_NAME}(?:[ \t]+|{_Q},\s*)(?!{_Q}-)"),  # --token X, also as a list of words
    re.compile(rf"(?i)\b(?:name|key){_Q}\s*[:=]\s*{_Q}{_NAME}{_Q}(?:\\n|[\s,])+{_Q}value{_Q}\s*[:=]\s*"),
    # A pair such as ("api_key", "..."). A list of two names, such as ["password", "email"], is none.
    re.compile(rf"""[(\[]b?\\?["']{_NAME}\\?["'],\s*(?=b?\\?["'](?![a-z_]{{1,24}}["']\])[^"']*["'][)\]])"""),
    re.compile(r"(?i)\b(?P<name>password)\s+(?=')"),  # SQL
]
_PASSWORD_FLAGS = re.compile(
    r"\b(?:(?:mysql|mariadb)\w*\b[^|;&\n]{0,300}? -p(?=\S)|redis-cli\b[^|;&\n]{0,300}? (?:-a|--pass) "
    r"|(?:sshpass|(?:docker|podman|az|helm registry) login|mongo(?:sh|dump|restore)?)\b[^|;&\n]{0,300}? -p ?)"
)
_LOGIN_FLAGS = ("-u", "--user", "-U", "--proxy-user")
# In each of these the secret is the last group that matched.
_SHAPES = [
    # A URL's password. A URL that has been through a path has lost one slash.
    re.compile(r"://?[^\s:/?#]{0,256}:(?!x-oauth-basic@|\d+(?:[/?#\s\"',]|$))([^\s\"']{1,512})@"),
    re.compile(r"://((?=[^\s:/@]*\d)[\w.~%+=-]{16,512})(?::(?:x-oauth-basic)?)?@"),  # a token as the user
    re.compile(r"(?i)[?&;](?:sig|[\w-]{0,20}signature|hmac|key(?==[\w-]{20}))=([^\s&\"'#]+)"),
    re.compile(r"(?:hooks\.slack\.com/services/\w+/\w+|/api/webhooks/\d+)/([\w-]{16,})"),
    re.compile(
        rf"curl\b(?:(?!curl )[^|;\n]){{0,2000}}?"
        rf"[ \t\"'](?:-[a-zA-Z]{{0,6}}[uU]|--(?:proxy-)?user)(?:[ =]|{_Q},\s*)?{_Q}"
        r"""(?:[^\s:"']*:([^\s"'\\]+)|([^\s:"']{12,}):)"""
    ),
    re.compile(r"(?i)<(?:\w*password|secret|token|api_?key)>([^<]{1,512})</"),
    re.compile(r"\b[Bb]earer ((?=\S*[\d._-])[\w.~+/=-]{12,}|[\w.~+/=-]{20,})"),
    re.compile(
        r"\b(sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|x(?:ox[a-z]|app)-[\w-]{10,}"
        r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|lsv2_\w{20,}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*"
        r"|(?:hf|npm|gsk|r8|whsec|shpat|sbp|dop_v1|lin_api|ntn)_[A-Za-z0-9]{16,}|(?:xai|pplx)-[A-Za-z0-9]{24,}"
        r"|(?:gl(?:pat|ptt|dt|rt)-|tvly-|nvapi-|pcsk_|pypi-AgE|GOCSPX-|ya29\.|hvs\.|SG\.[\w-]{16,}\.)[\w-]{16,})"
    ),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"),
]
# A header's value: a scheme with its parameters or its credential, or a list of cookies.
_CREDENTIALS = re.compile(
    r"""[A-Za-z][\w-]* \w+=(?:"[^"\n]*"|[^\s"',]*)(?:, ?\w+=(?:"[^"\n]*"|[^\s"',]*))+"""
    r"""|(?i:bearer|basic|token|bot|api-?key|key|ssws|oauth|jwt|negotiate|ntlm) +[^\s,;"')\]}\\]+"""
    r"""|[A-Za-z][\w-]* +(?=[^\s"']*[\d=]|[^\s"']{16})[^\s,;"')\]}\\]+"""
)
_ANY_SCHEME = re.compile(r"""([A-Za-z][\w-]*) +[^\s,;"')\]}\\]+(?=["'\\\r\n]|$)""")  # if nothing follows the two words
_SCHEME_FIRST = re.compile(r"""(?:Bearer|Basic|Token) [^\s,;&"')\]}]+""")
_COOKIES = re.compile(r"""[\w.-]+=[^\s;"']*(?:; ?[\w.-]+=[^\s;"']*)+""")
_COMPLAINT = re.compile(
    r"(?i)(required|missing|invalid|incorrect|wrong|expired|failed|denied|rejected|revoked|unauthori[sz]ed|error|field"
    r"|must|should|cannot|is|was|has|not|no|none|too|the|this|an?|flag|option|argument|and|or|expected|unknown|empty|str|string|SecretStr)\W*"
)
_AFTER_A_WORD = re.compile(r"(?<=[A-Za-z] )")
_NAME_FIELDS = ("name", "key", "header", "variable", "parameterkey")


def mask_text(text: str) -> str:
    if len(text) < 15 and not {":", "=", "-"} & set(text):  # too short for a key of any known shape
        return text
    parts, done = [], 0
    for start, end in sorted([*_by_shape(text), *_by_name(text)]):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def named_items(items: Sequence[Any]) -> Iterator[tuple[str | None, Any]]:
    """Each item of a list with the name that it stands under: the flag before it, or the first of a pair."""
    before = None
    for item in items:
        name = before.decode("latin-1") if isinstance(before, bytes) else before
        if not isinstance(name, str) or not isinstance(item, str | bytes) or len(name) > 64:
            yield None, item
        elif name in _LOGIN_FLAGS and isinstance(item, str) and ":" in item and "curl" in str(items[0]):
            yield "password", item
        elif name.startswith("-") and "=" not in name:
            yield None if item[:1] == "-" else name, item
        else:  # a list of two names, such as ["password", "email"], is no pair
            is_pair = len(items) == 2 and not (isinstance(item, str) and re.fullmatch("[a-z_]{1,24}", item))
            yield name if is_pair and re.fullmatch(r"[\w-]+", name) else None, item
        before = item


def name_of_field(fields: Mapping[Any, Any], key: Any) -> Any:
    """In {"name": "API_KEY", "value": ...}, the value stands under that name."""
    if isinstance(key, str) and key.lower() in ("value", "parametervalue"):
        return next((name for field, name in fields.items() if str(field).lower() in _NAME_FIELDS), key)
    return key


def _by_shape(text: str) -> Iterator[Span]:
    for shape in _SHAPES:
        for match in shape.finditer(text):
            yield match.span(match.lastindex or 0)
    for flag in _PASSWORD_FLAGS.finditer(text):
        if value := _SHELL_WORD.match(text, flag.end()):
            yield _inside_quotes(value)


def _by_name(text: str) -> Iterator[Span]:
    if not may_name_a_secret(text):
        return
    done = 0
    for naming in _ASSIGNMENT.finditer(text):
        if naming.start() >= done and is_secret_name(naming["name"]) and (span := _assigned(text, naming)):
            done = span[1]
            yield span
    for pattern in _OTHER_NAMINGS:
        for naming in pattern.finditer(text):
            if is_secret_name(naming["name"]) and (value := _value_at(text, naming)):
                start, end = _inside_quotes(value)
                is_switch = naming["name"].startswith("no-") or naming["name"].endswith("-stdin")
                if is_secret(naming["name"], text[start:end]) and not is_switch and not _is_prose(text, naming, value):
                    yield start, end


def _assigned(text: str, naming: re.Match[str]) -> Span | None:
    name, words = naming["name"], words_of(naming["name"])
    header = _CREDENTIALS if words.endswith(("authorization", "auth")) else _COOKIES if "cookie" in words else None
    whole = (header and header.match(text, naming.end())) or _SCHEME_FIRST.match(text, naming.end())
    if whole:
        return whole.span()
    is_header = words.endswith("authorization") and not (name.islower() and _AFTER_A_WORD.match(text, naming.start()))
    two_words = _ANY_SCHEME.match(text, naming.end()) if is_header else None
    if two_words and not _COMPLAINT.fullmatch(two_words[1]):
        return two_words.span()
    if (value := _value_at(text, naming)) is None:
        return None
    start, end = _inside_quotes(value)
    is_harmless = not is_secret(name, text[start:end]) or (naming["sign"] == ":" and _is_prose(text, naming, value))
    return None if is_harmless else (start, end)


def _value_at(text: str, naming: re.Match[str]) -> re.Match[str] | None:
    is_flag = naming[0].startswith("-") and "," not in naming[0]
    return (_SHELL_WORD if is_flag else _VALUE).match(text, naming.end())


def _is_prose(text: str, naming: re.Match[str], value: re.Match[str]) -> bool:
    """Such as `password: required` and `Unexpected token: '<'`, in the text of an error."""
    if not value[1] and _COMPLAINT.fullmatch(value[0]):
        return True
    is_in_sentence = naming[0][0].isalpha() and naming["name"].isalpha() and _AFTER_A_WORD.match(text, naming.start())
    start, end = _inside_quotes(value)
    could_be_credential = end - start >= 20 or (end - start >= 6 and any(map(str.isdigit, text[start:end])))
    return bool(is_in_sentence) and not could_be_credential and not re.search("(?i)pass|secret|pwd", naming["name"])


def _inside_quotes(value: re.Match[str]) -> Span:
    if not value[1]:
        return value.span()
    quote = '\\"' if value[1].startswith("\\") else value[1][0]
    is_closed = len(value[1]) >= 2 * len(quote) and value[1].endswith(quote)
    return value.start(1) + len(quote), value.end(1) - (len(quote) if is_closed else 0)
