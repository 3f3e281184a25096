"""Which columns are left out of the log. The rule stands twice: for `install`, and in SQL for a column added later."""

import re
from collections.abc import Collection, Mapping

from _shared.databases.postgres import literal
from _shared.display import secret_names

# The comment on a row function whose list of columns was made by this rule. Without it, the list is the first rule's.
RULE = "secret columns: rule 2"
_FIRST_RULE = re.compile(
    r"(^|_)(\w*passw(or)?ds?|passphrase|secrets?|credentials?|apikeys?"
    r"|(api|private|access|aes|encryption|signing|license|master|auth|account|subscription)_keys?)(_|$)"
    r"|(^|_)(\w*token|(access|refresh|auth|api|oauth)_tokens|jwt|pwd|auth|authorization|bearer|cookies?|(db|smtp)_pass)$"
)
_NEVER = "^(boolean|date|interval|time(stamp)? with(out)? time zone)$"
_NUMBERS = "^(smallint|integer|bigint|numeric|real|double precision)$"

_WORDS = "regexp_replace(attname, '(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+', '_', 'g')"
_NAME, _TYPE = f"trim(lower({_WORDS}), '_')", "format_type(atttypid, NULL)"
LOOKS_SECRET = f"""(
        ({_NAME} ~ {literal(secret_names.SECRET)} OR attname ~ {literal(secret_names.VARIABLE)})
        AND {_NAME} !~ {literal(secret_names.INNOCENT)} AND {_TYPE} !~ {literal(_NEVER)}
        AND ({_TYPE} !~ {literal(_NUMBERS)} OR {_NAME} ~ {literal(secret_names.MAY_BE_DIGITS)}))"""


def looks_secret(column: str, kind: str) -> bool:
    if re.match(_NEVER, kind):
        return False
    return secret_names.is_secret(column, 0) if re.match(_NUMBERS, kind) else secret_names.is_secret_name(column)


def wrongly_left_out(excluded: Collection[str], columns: Mapping[str, str]) -> list[str]:
    """Those that the first rule took for secrets by their name alone, such as `has_password`."""
    return [
        name
        for name, kind in columns.items()
        if name in excluded and _FIRST_RULE.search(secret_names.words_of(name)) and not looks_secret(name, kind)
    ]
