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
)
# These three are of a name in lower_snake_case. The second half of SECRET counts only as the last word.
SECRET = (
    rf"(^|_)(\w*passw(or)?ds?|passphrase|secrets?|credentials?|apikeys?|({_KINDS_OF_KEY})_keys?)(_|$)"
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
    # Keys that look things up
    r"|(^|_)(public|publishable|primary|foreign|unique|sort|partition|hash|range|cache|idempotency|routing|object|s"
    r"|bucket|project|issue|space|row|group|lookup|index|state|config|messages?|input|output|step|lock|queue|storage"
    r"|context|metadata|dedupe?|natural|composite|duplicate|missing|invalid|unknown|no)_keys?$"
)
MAY_BE_DIGITS = (
    r"(passw(or)?d|passphrase|pass|pwd|secret|credential|token|jwt|auth|cookie"
    r"|(api|private|aes|encryption|signing)_?key)$"
)
VARIABLE = r"^[A-Z][A-Z0-9_]*_KEY$"  # of the name as it is written: a provider's, such as ACME_KEY

# Every secret's name holds one of these.
_STEMS = ("pass", "pwd", "secret", "credential", "key", "token", "jwt", "auth", "bearer", "cookie")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?")
_HARMLESS = re.compile(
    r"(?i:true|false|null|none|nil|undefined)|[tf]|\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?|"
)


def words_of(name: str) -> str:
    return "_".join(_WORD.findall(name[-200:])).lower()


def may_name_a_secret(text: str) -> bool:
    """A quick look, which spares most texts the search for names."""
    lower = text.lower()
    return any(stem in lower for stem in _STEMS)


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
    return not (isinstance(value, str) and _HARMLESS.fullmatch(value))
