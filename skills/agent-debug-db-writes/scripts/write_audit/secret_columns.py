"""Which columns are left out of the log. The rule stands twice: for `install`, and in SQL for a column added later."""

import re

from _shared.databases.postgres import literal
from _shared.display import secret_names
from _shared.display.values import Secret

_NEVER = "^(boolean|date|interval|time(stamp)? with(out)? time zone)$"
_NUMBERS = "^(smallint|integer|bigint|numeric|real|double precision)$"

_WORDS = "regexp_replace(attname, '(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+', '_', 'g')"
_NAME = f"trim(lower({_WORDS}), '_')"
_TYPE = "format_type(atttypid, NULL)"
LOOKS_SECRET = f"""(
        ({_NAME} ~ {literal(secret_names.SECRET)} OR attname ~ {literal(secret_names.VARIABLE)})
        AND {_NAME} !~ {literal(secret_names.INNOCENT)} AND {_TYPE} !~ {literal(_NEVER)}
        AND ({_TYPE} !~ {literal(_NUMBERS)} OR {_NAME} ~ {literal(secret_names.MAY_BE_DIGITS)}))"""


def looks_secret(column: str, kind: str) -> bool:
    if re.match(_NEVER, kind):
        return False
    return secret_names.is_secret(column, 0) if re.match(_NUMBERS, kind) else secret_names.is_secret_name(column)


def marked(column: str, value: str | None) -> Secret | str | None:
    """A logged value that is reported apart from its column's name, by which the renderer would know a secret."""
    return Secret(value) if secret_names.is_secret(column, value) else value
