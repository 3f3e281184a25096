"""What stays the same in an error's text from one thread to the next."""

import functools
import re
from http import HTTPStatus

from ..display.masking import mask_text

_WIDTH = 300
_BEFORE_A_STATUS = 200  # so that a report still has room for it
_CODE = r"(?:4[0-59]|5[0-3])\d(?![\w-]|[.,]\d)"
_LABEL = r"HTTP(?:/[\d.]+|Error|Exception)?|(?:http_?)?status(?:_?code)?|code|(?:api)?error|returned|response"
_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
_STATUS_FORMS = (  # a status is told from a count or an id by what stands beside it
    rf"(?i:\b(?:{_LABEL}|responded(?: with)?))\W{{1,4}}(?:[A-Z_]+_)?{_CODE}",  # "code": "UPSTREAM_503"
    rf"(?:^|(?<=: )|(?<=\(['\"])){_CODE}(?=: | [A-Z])",  # 429 Quota exceeded
    rf"(?<=Error: ){_CODE}(?=, )",  # ClientResponseError: 502, message=
    rf"(?<=\(){_CODE}(?=\))",  # An error occurred (502)
    rf"\b{_CODE}(?=\W{{1,3}}(?i:{_PHRASES}|(?:\w+ )?error\b))",  # got 404 Not Found
)
_HTTP_STATUS = re.compile("|".join(_STATUS_FORMS))
_VARYING = re.compile(
    rf"(?P<status>{_HTTP_STATUS.pattern})"
    r"|[\w.+-]+@[\w-]+\.[\w.]+|\b(?:call|toolu|req|msg|run|chatcmpl)[-_][\w-]{6,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w-])[\w-]*\d[\w-]*(?:[.:,]\d[\w-]*)*"
    r"|(?:(?<=[Rr]equest[ =])|(?<=[ _][Ii][Dd][ =])|(?<=[ _][Ii][Dd]: ))(?:[A-Z]{6,}|[a-f]{6,})\b"
)


@functools.lru_cache(maxsize=2000)
def message_of(text: str) -> str:
    """Without ids and numbers, but for an HTTP status. Secrets go first: without its digits, one may not be seen."""
    message = _VARYING.sub(lambda found: found["status"] or "#", " ".join(mask_text(text).split()))
    status = _HTTP_STATUS.search(message)
    if status and status.start() > _BEFORE_A_STATUS:  # aiohttp gives it after the request's headers
        return f"{message[:_BEFORE_A_STATUS]}… {status[0]}"
    return message[:_WIDTH]
