"""Secrets that need no name: a provider's key, a private key, or a password where a URL or a program takes one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

MASK = "***"


class Shape(NamedTuple):
    evidence: int  # the place of what shows it to be a secret, such as a program's name
    start: int
    end: int


_PREFIXED = re.compile(
    r"\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|x(?:ox[a-z]|app)-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|lsv2_\w{20,}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}(?:\.[\w-]*)?"
    r"|(?:hf|npm|gsk|r8|whsec|shp(?:at|ss|ca)|sbp|dop_v1|lin_api|ntn|pul)_[A-Za-z0-9]{16,}[\w-]*"
    r"|(?:xai|pplx)-[A-Za-z0-9]{24,}[\w-]*|(?:key-|dapi)[0-9a-f]{32}\b"
    r"|(?:gl(?:pat|ptt|dt|rt)-|tvly-|nvapi-|pcsk_|pypi-AgE|GOCSPX-|ya29\.|hvs\.|SG\.|sb_secret_|dckr_pat_|ATATT3"
    r"|AGE-SECRET-KEY-1|sntry[su]_|glsa_)[\w-]{16,}(?:[.=][\w-]+)*"
    r"|[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,})"  # Discord's bots
    r"|(?<!\d)\d{6,12}:AA[\w-]{30,}"  # Telegram's
)
_LONG_WORD = re.compile(r"[\w.:=-]{14,}")
_ARTICLE_NUMBER = re.compile(r"sk(?!-(?:proj|ant|or|lf|live|test)-)(?:-(?:[A-Z]{0,12}|[A-Z]?[a-z]{1,12})\d{0,6}){3,}")

_KEY_BLOCK = re.compile(
    r"----[- ]BEGIN [A-Z0-9 ]*(?:PRIVATE KEY(?: BLOCK)?|OpenVPN Static key V1)[- ]----(?! [a-z]+\b)"
    r"""(?:(?:(?!BEGIN ).)*?END [\w ]+[- ]----|[^"']*)""",
    re.DOTALL,
)
_WORD = r"""(?:'((?:[^']|'\\''|'"'"')*)|"((?:[^"\\]|\\.)*)|(\S+))"""  # as a shell reads one
_COMMAND = r"\b[^|;&\n]{0,300}?"
# A pattern is tried only on a text that holds one of its words. The secret is the last group that matched.
_PLACES: list[tuple[tuple[str, ...], str]] = [
    # A URL's password. A URL that has been through a path has lost one slash.
    (("@",), r"""://?[^\s:/?#]{0,256}:(?!x-oauth-basic@|\d+(?:[/?#\s"',]|$))((?:(?!["'][,:\]})])\S){1,512})@"""),
    (("@",), r"""(?<!http)(?<!https)://[^\s:/?#@]{0,256}:(\d+[/#][^\s@?"']{0,512})@"""),  # it only looks like a port
    (("@",), r"://((?=[^\s:/@]*\d)[\w.~%+=-]{16,512})(?::(?:x-oauth-basic)?)?@"),  # a token as the user
    (("@tcp(",), r"\w:(\S{1,512})@tcp\("),
    (("sig", "hmac=", "key="), r"(?i)[?&;](?:sig|[\w-]{0,20}signature|hmac|key(?==[\w-]{20}))=([^\s&\"'#]+)"),
    (("hooks",), r"(?:hooks\.slack\.com/services/\w+/\w+|/api/webhooks/\d+)/([\w-]{16,})"),
    (("bearer ",), r"\b[Bb]earer ((?=\S*[\d._-])[\w.~+/=|:%-]{12,}|[\w.~+/=-]{20,})"),
    (
        ("curl",),
        r"""curl\b(?:(?!curl )[^|;\n]){0,2000}?[ \t"'](?:-[a-zA-Z]{0,6}[uU]|--(?:proxy-)?user)(?:[ =]|["'],\s*)?"""
        r"""(?:'[^\s:']*:([^'\n]+)|"[^\s:"]*:([^"\n]+)|[^\s:"']*:(\S+)|["']?([^\s:"']{12,}):)""",
    ),
    (("mysql", "mariadb"), rf"\b(?:mysql|mariadb)\w*{_COMMAND} -p{_WORD}"),
    (("curl",), rf"\bcurl{_COMMAND} -b (?=\S*=){_WORD}"),
    (
        ("-stdin",),
        rf"\b(?:echo|printf)(?: -n)? (?![\"']?\$[{{A-Z]){_WORD}[\"']? *\|{_COMMAND[2:]}(?:password|token)-stdin",
    ),
    ((":thin:", "sqlplus"), r"(?::thin:|\bsqlplus )\w+/(\S+)@"),  # Oracle's
    (("redis-cli",), rf"\bredis-cli{_COMMAND} (?:-a|--pass) {_WORD}"),
    (
        ("sshpass", " login", "mongo"),
        rf"\b(?:sshpass|(?:docker|podman|az|helm registry) login|mongo(?:sh|dump|restore)?){_COMMAND} -p ?{_WORD}",
    ),
    (("identified",), r"""(?i)\bidentified (?:with \S+ )?by (?:password )?(?:'((?:[^']|'')+)|"([^"]+))"""),
    (("identified",), r"""\bIDENTIFIED BY (?!PASSWORD )([^\s;'"]+)"""),
    (("machine", "default"), rf"(?:\bmachine\s+\S+|\bdefault)(?:\s+login\s+\S+)?\s+password\s+(?!is\b){_WORD}"),
    ((":5432:", "*:"), r"""(?<![^\s"'])[\w.*-]+:(?:5432|\*):[\w*-]+:[\w*.@-]+:(.+)"""),  # a line of .pgpass
    (("private-lines",), r"Private-Lines: \d+\s+([\w+/=]+(?:\r?\n[\w+/=]+(?![\w-]))*)"),  # PuTTY's key
    # A user and a password, as in HTTPBasicAuth("bot", "...").
    (
        ("auth(", "login(", "credential"),
        r"""(?:Auth|[lL]ogin|Credentials?)\(\s*[^,()\n]{1,100},\s*(?:'((?:[^'\\\n]|\\.)+)|"((?:[^"\\\n]|\\.)+))""",
    ),
]
_COMPILED = [(words, re.compile(pattern)) for words, pattern in _PLACES]
_WORDS = tuple({word: None for words, _ in _PLACES for word in words})


def by_shape(text: str) -> Iterator[Shape]:
    lower = text.lower()
    if held := {word for word in _WORDS if word in lower}:
        for words, pattern in _COMPILED:
            if not held.isdisjoint(words):
                for match in pattern.finditer(text):
                    yield Shape(match.start(), *match.span(match.lastindex or 0))
    for word in _LONG_WORD.finditer(text):
        for match in _PREFIXED.finditer(text, *word.span()):
            if not _ARTICLE_NUMBER.fullmatch(match[0]):
                yield Shape(match.start(), *match.span())
    if "BEGIN " in text:
        for match in _KEY_BLOCK.finditer(text):
            yield Shape(match.end() - 1, *match.span())  # its last line may stand in other quotes than its first
