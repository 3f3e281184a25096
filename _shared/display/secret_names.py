"""Whether a value is a secret, by the name that it stands under. Postgres reads these patterns too."""

import re
from datetime import date, time, timedelta
from functools import lru_cache

_PROVIDERS = (
    "open_?ai|anthropic|claude|gemini|google|gcp|aws|azure|cohere|mistral|groq|together|fireworks|openrouter|deepseek"
    "|perplexity|xai|voyage|replicate|hugging_?face|hf|langsmith|langchain|tavily|serpapi|serper|exa|firecrawl|pinecone"
    "|qdrant|weaviate|supabase|stripe|send_?grid|mailgun|twilio|resend|algolia|datadog|elevenlabs|deepgram|github|slack"
)
_KINDS_OF_KEY = (
    "api|private|access|aes|encryption|signing|license|master|auth|account|subscription|service_role|hmac|fernet|ssh"
    "|client|consumer|app|shared|tls|ssl|deploy|admin|service|webhook|jwt"
)
# These three are of a name in lower_snake_case. The second half of SECRET counts only as the last word.
SECRET = (
    rf"(^|_)(\w*passw(or)?ds?|passphrase|secrets?|credentials?|apikeys?|({_KINDS_OF_KEY})_keys?)(_|$)"
    r"|(^|_)(passcode|requirepass|masterauth|pw|psk|passwort|mnemonic|(pass|seed|recovery)_phrase|secure_string|key_data"
    r"|[th]?otp(_code)?|(recovery|backup)_codes?|card_number|cv[vc]|dockerconfigjson|(git_?hub|git_?lab|gh|devops)_pat)$"
    r"|(^|_)(\w*token|(access|refresh|auth|api|oauth)_tokens|jwt|pwd|auth|authorization|bearer|cookies?"
    rf"|(db|smtp|mail|redis|mysql|pg|postgres|admin|user)_pass|({_PROVIDERS})_(\w+_)?keys?)$"
)
INNOCENT = (
    # What is said about a secret
    r"^(has|is|needs|requires?|use|uses|num)_"
    r"|_(at|on|date|time|timestamp|count|attempts|length|len|ttl|expiry|expires|expires_in|expiration|enabled|required"
    r"|type|name|names|policy|version|status|error|file|path|arn)$"
    # Cursors, and the tokens of a language model
    r"|(^|_)(next|prev|previous|page|paging|pagination|continuation|cursor|sync|delta|resume|scroll|idempotency"
    r"|client_request|cancellation|fencing|first|last|per|max|eos|bos|pad|unk|sep|cls|mask|stop|unexpected)_?token$"
    # The coins of a swap, and an approval in medicine or trade
    r"|^(from|to|buy|sell|quote|native|collateral|reward)_token$"
    r"|(^|_)(prior|pre|payment|card|work|travel|return|refund|medical|insurance|purchase)_auth(orization)?$"
    # Keys that look things up
    r"|(^|_)(public|publishable|primary|foreign|unique|sort|partition|hash|range|cache|idempotency|routing|object|s"
    r"|bucket|project|issue|space|row|group|lookup|index|state|config|messages?|input|output|step|lock|queue|storage"
    r"|context|metadata|dedupe?|natural|composite|duplicate|missing|invalid|unknown|no)_keys?$"
)
MAY_BE_DIGITS = (
    r"(passw(or)?d|passphrase|passcode|pass|pwd|pw|secret|credential|token|jwt|auth|cookie"
    r"|(api|private|aes|encryption|signing)_?key|otp(_code)?|(recovery|backup)_codes?|card_number|cv[vc])$"
)
VARIABLE = r"^[A-Z][A-Z0-9_]*_(KEY|PASS)$"  # of the name as it is written: a provider's, such as ACME_KEY

# Every secret's name holds one of these.
STEMS = (
    *("pass", "pw", "secret", "secure", "credential", "key", "token", "jwt", "auth", "bearer", "cookie", "phrase"),
    *("mnemonic", "dockerconfig", "psk", "_pat", "otp", "recovery", "backup", "card", "cvv", "cvc"),
)
# The fields of a record such as {"name": "API_KEY", "value": ...}
NAME_FIELDS = ("name", "key", "header", "variable", "parameterkey", "optionname")
VALUE_FIELDS = ("value", "parametervalue")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?")
_HARMLESS = re.compile(
    r"(?i:true|false|null|none|nil|undefined)|[tf]|YES|NO|\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?|"
)


def words_of(name: str) -> str:
    return "_".join(_WORD.findall(name[-200:])).lower()


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = words_of(name)
    return bool(re.search(SECRET, words) or re.search(VARIABLE, name[-200:])) and not re.search(INNOCENT, words)


def is_secret(name: str, value: object) -> bool:
    """A flag or a time is none, whatever its name. A number is one only where a password could be."""
    if not is_secret_name(name) or value is None or isinstance(value, bool | date | time | timedelta):
        return False
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return bool(re.search(MAY_BE_DIGITS, words_of(name)))
    return not (isinstance(value, str) and (_HARMLESS.fullmatch(value) or _is_a_place(name, value)))


def _is_a_place(name: str, value: str) -> bool:
    """The shell's folder, or where a secret is kept. Vault's `secret_id`, a UUID, is the secret itself."""
    words = words_of(name)
    if words == "pwd":
        return bool(re.fullmatch(r"/([\w .@-]+/?)*+|[A-Z]:\\.*", value))
    return words.endswith(("_id", "_ids", "_ref")) and not (words.endswith("secret_id") and _UUID.fullmatch(value))
