"""One table of what must be masked, and one of what must be kept."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.display import Display
from _shared.display.masking import mask_text
from _shared.display.secret_names import is_secret_name

# Each @@ stands for the secret. All else in the line must come out as it is.
MUST_MASK = [
    "mysql --password=@@ -u root",
    "mysql -u root -p@@ shop",
    "kubectl --token=@@ get pods",
    "kubectl --token @@ get pods",
    "tool --api-key '@@' --verbose",
    "tool -password @@",
    "['tool', '--client-secret', '@@', '--fast']",
    "sshpass -p @@ ssh host",
    "docker login -u me -p @@ registry.example.com",
    "redis-cli -h cache -a @@ ping",
    "curl -u admin:@@ https://api.example.com",
    "curl -sS --user 'admin:@@' https://api.example.com",
    "curl https://api.example.com -su admin:@@",
    "curl -u @@: https://api.example.com",
    "curl -H 'X-Api-Key: @@' https://api.example.com",
    "PGPASSWORD=@@ psql",
    "export STRIPE_KEY=@@",
    "ACME_KEY=@@",
    "openai_key: @@",
    "AZURE_OPENAI_KEY = '@@'",
    "API_KEY: str = '@@'",
    'api_key: Optional[str] = "@@"',
    'os.environ["SENDGRID_KEY"] = "@@"',
    'secret := "@@"',
    "'password' => '@@'",
    "ALTER ROLE app PASSWORD '@@'",
    "<password>@@</password>",
    "my password: @@",
    "using the token: @@",
    '{"name": "DB_PASSWORD", "value": "@@"}',
    "{'key': 'x-api-key', 'value': '@@'}",
    "- name: API_TOKEN\n  value: @@",
    "[('accept', 'json'), ('x-api-key', '@@')]",
    "https://@@@github.com/org/repo.git",
    "https://@@:x-oauth-basic@github.com/org/repo.git",
    "https://oauth2:@@@gitlab.example.com/repo.git",
    "https://b.example.com/f?X-Amz-Expires=60&X-Amz-Signature=@@",
    "https://b.example.com/f?sv=2024&sig=@@&sp=r",
    "https://maps.example.com/api?key=@@&q=x",
    "https://hooks.slack.com/services/T01/B02/@@",
    "sent Bearer @@ twice",
]
SECRETS = ["FAKEtok1234567890abcdefgh", "0a1b2c3d4e5f60718293a4b5c6d7e8f9"]
MUST_KEEP = [
    "SyntaxError: Unexpected token: '<'",
    "Unexpected token: < in JSON at position 0",
    "Invalid token: expired",
    "ValidationError: password: field required",
    "auth: failed for user ana",
    "Authorization: missing header",
    "Prior authorization: pending review",
    "the --token flag is required",
    "KeyError: missing key: 'account_id'",
    "page_token=CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA",
    '{"nextPageToken": "CiAKGjBp", "NextToken": "abc123", "continuation_token": "abc123"}',
    "has_password=true password_changed_at=2026-01-02T03:04:05Z password_attempts=3 account_key=42",
    "token_count: 12, time_to_first_token: 0.4, eos_token: '</s>'",
    "CACHE_KEY=user:42 PRIMARY_KEY=id issue_key=OPS-12 s3_key=a/b.txt",
    "docker login --password-stdin registry.example.com",
    "docker run -u 1000:1000 -p 8080:80 image",
    "mysql -u root -p shop",
    "git push -u origin main && mkdir -p out",
    "ssh://git@github.com/org/repo.git",
    "from huggingface_hub import hf_hub_download",
    "def login(user: str, password: str):",
    '{"name": "city", "value": "Paris"}',
    "['password', 'email']",
    "Bearer authentication is required",
]


@pytest.mark.parametrize("template", MUST_MASK)
def test_must_mask(template):
    for secret in SECRETS:
        text, masked = template.replace("@@", secret, 1), template.replace("@@", "***", 1)
        assert mask_text(text) == masked == mask_text(masked)
        assert secret not in mask_text(json.dumps({"command": text}))


@pytest.mark.parametrize("text", MUST_KEEP)
def test_must_keep(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    "value",
    ["Bearer @@", "token @@", "Basic @@", "ApiKey @@", "Acme-Scheme @@", "@@", 'Digest user="a", response="@@"',
     "AWS4-HMAC-SHA256 Credential=x/y, SignedHeaders=host, Signature=@@"],
)  # fmt: skip
def test_any_authorization_scheme(value):
    assert mask_text(f"-H 'Authorization: {value.replace('@@', SECRETS[0])}' -v") == "-H 'Authorization: ***' -v"


@pytest.mark.parametrize("prefix", ["hf_", "glpat-", "npm_", "gsk_", "xai-", "tvly-", "whsec_", "ghp_", "sk-ant-"])
def test_well_known_prefixes(prefix):
    assert mask_text(f"got {prefix}{SECRETS[0]} back") == "got *** back"


def test_values_in_data():
    secret, moment = SECRETS[0], datetime(2026, 1, 2, tzinfo=UTC)
    hidden = [
        {"name": "API_KEY", "value": secret},
        ["Authorization", f"Acme {secret}"],
        ["tool", "--token", secret],
        ["curl", "-u", f"admin:{secret}"],
        {"password": 271828},
    ]
    for shown in (Display().preview(hidden, 2000), str(Display().data(hidden))):
        assert secret not in shown and "271828" not in shown and shown.count("***") == len(hidden)
    kept = {"page_token": "p0", "has_password": True, "account_key": 42, "secret": moment, "fields": ["password", "id"]}
    assert Display().data(kept) == {**kept, "secret": moment.isoformat()} and "***" not in Display().preview(kept)


@given(st.text(max_size=30), st.sampled_from(MUST_MASK), st.text("abcXYZ019", min_size=24, max_size=60))
def test_a_secret_is_masked_whatever_line_stands_before_it(noise, template, secret):
    assert f"7{secret}" not in mask_text(f"{noise!a} .\n{template.replace('@@', f'7{secret}', 1)}")


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "PGPASSWORD",
        "db_passwd",
        "OPENAI_API_KEY",
        "apiKey",
        "x-api-key",
        "accessToken",
        "token",
        "Authorization",
        "aws_secret_access_key",
        "Set-Cookie",
    ],
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", ["input_tokens", "token_usage", "key", "cache_key", "author", "secretary", "passed"])
def test_innocent_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:p@s/s@cache:6379/0 is down", "redis://:***@cache:6379/0 is down"),
        ("postgresql://app:12345@db/x", "postgresql://app:***@db/x"),
        ("http://host:8080/users/a@b.example", "http://host:8080/users/a@b.example"),
        ("host=db password='a b' user=app", "host=db password='***' user=app"),
        ("GET /x?api_key=abc&page=2", "GET /x?api_key=***&page=2"),
        ('{\\"token\\": \\"abc\\", \\"n\\": 1}', '{\\"token\\": \\"***\\", \\"n\\": 1}'),
        ("Authorization: Bearer abc.def", "Authorization: ***"),
        ("Authorization: Acme hunterxyz\nHost: h", "Authorization: ***\nHost: h"),
        ("Incorrect key sk-proj-0123456789abcdef0123", "Incorrect key ***"),
        ("max_tokens: 512", "max_tokens: 512"),
    ],
)
def test_secrets_in_text(text, masked):
    assert mask_text(text) == masked
    assert mask_text(masked) == masked
