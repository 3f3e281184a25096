"""What stays the same in an error's text from one thread to the next."""

import functools
import re
from http import HTTPStatus

from ..display.masking import mask_text

_CODE = r"(?:4[0-59]|5[0-3])\d(?![\w-]|[.,]\d)"
_LABEL = r"HTTP(?:/[\d.]+|Error|Exception)?|(?:http_?)?status(?:_?code)?|code|(?:api)?error|returned|response"
_START = r"(?:^|(?<=: )|(?<=\(['\"]))"  # of the text, or of one that it wraps
_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
_HTTP_STATUSES = (  # a number is told for one by where it stands
    rf"(?i:\b(?:{_LABEL}|responded(?: with)?))\W{{1,4}}(?:[A-Z_]+_)?{_CODE}",  # "code": "UPSTREAM_503"
    rf"{_START}{_CODE}(?=: | [A-Z])",  # 429 Quota exceeded
    rf"\b{_CODE}(?=\W{{1,3}}(?i:{_PHRASES}|\w+ Error))",  # got 404 Not Found
)
_VARYING = re.compile(
    rf"(?P<status>{'|'.join(_HTTP_STATUSES)})"
    r"|[\w.+-]+@[\w-]+\.[\w.]+|\b(?:call|toolu|req|msg|run|chatcmpl)[-_][\w-]{6,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w-])[\w-]*\d[\w-]*(?:[.:,]\d[\w-]*)*"
    r"|(?:(?<=[Rr]equest[ =])|(?<=[ _][Ii][Dd][ =])|(?<=[ _][Ii][Dd]: ))(?:[A-Z]{6,}|[a-f]{6,})\b"
)


@functools.lru_cache(maxsize=10_000)
def message_of(text: str) -> str:
    """Without ids and numbers, but for an HTTP status. Secrets go first: without its digits, one may not be seen."""
    return _VARYING.sub(lambda found: found["status"] or "#", " ".join(mask_text(text).split()))[:300]
