"""One table of what must be masked, and one of what must be kept."""

import json
import re
import string
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.display import Display, masking
from _shared.display.masking import mask_part, mask_text
from _shared.display.secret_names import is_secret_name
from _shared.events.matching import Finder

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
    "Your account is ready.\n**Password:** @@",
    "- **API key**: `@@` (keep it safe)",
    "<b>Password:</b> @@",
    "*Access token:* @@",
    "Your password is:\n\n@@\n\nLog in now",
    "Secret Access Key: @@",
    "| Field | Value |\n|---|---|\n| Password | @@ |\n| Plan | free |",
    "api_key: >-\n  @@\nport: 25",
    "smtp:\n  password:\n    @@\n  port: 25",
    "user:\n  client-key-data: @@",
    "data:\n  tls.key: @@",
    "spring.datasource.password=@@",
    "FTP_PASS=@@",
    "GITHUB_PAT=@@",
    "wifi:\n  psk: @@",
    "PWD=@@",
    "Server=db;Uid=app;Pwd=@@;Database=shop",
    "level=info token=@@ status=200",
    "Settings(password=@@, port=25)",
    "connect(token=@@)",
    "machine api.example.com login bot password @@",
    "machine api.example.com\n  login bot\n  password @@\n",
    "db.example.com:5432:shop:app:@@",
    "app:@@@tcp(db:3306)/shop",
    "requirepass @@",
    '{"Name": "/prod/db/password", "Type": "SecureString", "Value": "@@"}',
    '{"Name": "/prod/db/main", "Type": "SecureString", "Value": "@@"}',
    '{"value": "@@", "name": "API_TOKEN"}',
    '<add key="ApiKey" value="@@"/>',
    '<input type="password" id="p" value="@@">',
    '<property name="password">@@</property>',
    "<ns:ClientSecret><![CDATA[@@]]></ns:ClientSecret>",
    "aws configure set aws_secret_access_key @@",
    "npm config set //registry.example.com/:_authToken @@",
    "ENV API_TOKEN @@",
    "requests.get(url, auth=HTTPBasicAuth(user, '@@'))",
    'smtp.login(user, "@@")',
    "define( 'DB_PASSWORD', '@@' );",
    'token = os.getenv("API_TOKEN", "@@")',
    'password = load_password() or "@@"',
    'source.setPassword("@@");',
    "CREATE USER bob IDENTIFIED BY '@@'",
    "ALTER USER bob IDENTIFIED WITH caching_sha2_password BY '@@';",
    "INSERT INTO users (id, password, made) VALUES (1, '@@', now())",
    "The temporary password is @@",
    "Your API key is @@ and it expires in May",
    "Incorrect API key provided: @@",
    " api_key\n---------\n @@\n(1 row)",
    "The password has been reset to @@",
    "id,email,api_key\n1,a@example.com,@@",
    'id;"Password";name\r\n1;"@@";Ana\r\n',
    " id | token | name\n----+-------+-----\n  1 | @@ | Ana\n(1 row)",
    "| id | API key | name |\n|---|---|---|\n| 1 | @@ | Ana |",
    "private_key = <<EOT\n@@\nEOT\nport = 25",
    "PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\n@@\nPrivate-MAC: 00",
    "api_key\n  Extra inputs are not permitted [type=extra_forbidden, input_value='@@', input_type=str]",
    "-[ RECORD 1 ]---\nname     | bob\npassword | @@\nemail    | b@example.com",
    " key      | value\n----------+------\n password | @@\n port     | 25",
    " password | name\n----------+------\n @@ | Ana",
    'Content-Disposition: form-data; name="password"\r\n\r\n@@\r\n--end',
    "<name>db.password</name>\n<value>@@</value>",
    'variable "db_password" {\n  type = string\n  default = "@@"\n}',
    "jdbc:oracle:thin:scott/@@@db:1521:x",
    'echo "@@" | docker login --password-stdin -u bob',
]
# Each text, and what is left of it.
WHOLE_VALUES = [
    ("SECRET_KEY=django-insecure-a1)b&FAKE", "SECRET_KEY=***"),
    ("A=1\nDB_PASSWORD=Tr0ub&x=FAKE;y,z\nB=2", "A=1\nDB_PASSWORD=***\nB=2"),
    ("export DB_PASSWORD=correct horse FAKE", "export DB_PASSWORD=***"),
    ("DB_PASSWORD='it'FAKE'", "DB_PASSWORD=***"),
    ("DB_PASSWORD=[a]FAKE", "DB_PASSWORD=***"),
    ("DB_PASSWORD=get_it(FAKE)", "DB_PASSWORD=***"),
    ("DB_PASSWORD=one\\\nFAKE\nB=2", "DB_PASSWORD=***\nB=2"),
    ('DB_PASSWORD="one\nFAKE"\nB=2', 'DB_PASSWORD="***"\nB=2'),
    ('password = """one " FAKE"""', 'password = """***"""'),
    ("docker run -e DB_PASSWORD=a)b&FAKE -d image", "docker run -e DB_PASSWORD=*** -d image"),
    ("tool --password=a&b'c'FAKE next", "tool --password=*** next"),
    ("curl -u 'me:one FAKE' host", "curl -u 'me:***' host"),
    ("smtp:\n  password: correct horse FAKE\n  port: 25", "smtp:\n  password: ***\n  port: 25"),
    ("password: the horse FAKE01", "password: ***"),
    ("password: a quick brown fox", "password: ***"),
    (".env:3:API_TOKEN=one FAKE", ".env:3:API_TOKEN=***"),
    ("- password: correct\n    FAKE\n  port: 25", "- password: ***\n  port: 25"),
    ("password: 'it''s FAKE'", "password: '***'"),
    ("secret: |\n  one\n\n  FAKE\nport: 25", "secret: |\n  ***\nport: 25"),
    ("api_keys:\n- one\n- FAKE\nport: 25", "api_keys:\n***\nport: 25"),
    ("I reset it, and your new password: correct horse FAKE", "I reset it, and your new password: ***"),
    ("Cookie: a=1; b=two FAKE; c=3\nHost: h", "Cookie: ***\nHost: h"),
    ("requests.get(url, auth=('bot', 'FAKE'), timeout=3)", "requests.get(url, auth=***, timeout=3)"),
    ('{"api_keys": ["one", "FAKE"], "n": 1}', '{"api_keys": "***", "n": 1}'),
    ('{"credentials": {"a": "}", "b": "FAKE"}, "password": 1234}', '{"credentials": "***", "password": "***"}'),
    ("id,password,name\n1,a,FAKE,Ana\n2,b,Bo", "id,password,name\n1,***,Ana\n2,***,Bo"),
    ("postgres://app:it'sFAKE@db/x", "postgres://app:***@db/x"),
    ("https://api.telegram.org/bot7012345678:AA" + "FAKE" * 8 + "/send", "https://api.telegram.org/bot***/send"),
    *(
        (f"key:\n-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\ndone", "key:\n***\ndone")
        for kind in ("RSA PRIVATE KEY", "PGP PRIVATE KEY BLOCK", "OPENSSH PRIVATE KEY", "ENCRYPTED PRIVATE KEY")
        for body in ("FAKE", "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nFAKE")
    ),
    ("-----BEGIN PRIVATE KEY-----\nProc-Type: 4\n\nFAKE", "***"),
    ("+ export DB_PASSWORD='it'\\''FAKE'", "+ export DB_PASSWORD=***"),
    ("sshpass -p 'it'\\''FAKE' ssh host", "sshpass -p '***' ssh host"),
    ("curl -b 'sid=FAKE; b=2' host", "curl -b '***' host"),
    *(
        (f'password = "one"{joint}"FAKE"\nport = "25"', f'password = "***"{joint}"***"\nport = "25"')
        for joint in (" ", " + ", " -> ", " \\\n    ", " if live else ", " || ")
    ),
    ("postgres://u:123#FAKE@h/db", "postgres://u:***@h/db"),
    ("redis://:1234/FAKE@h", "redis://:***@h"),
    ('id,password\n1,"one\nFAKE"\n2,b', 'id,password\n1,"***"\n2,***'),
    ("password: my_pass(2024)", "password: ***"),
    ("password: wrong horse battery staple", "password: ***"),
    ("token = one\n    FAKE\nport = 25", "token = ***\nport = 25"),
    (
        "   - name: DB_PASSWORD\n-    value: one\n+    value: FAKE",
        "   - name: DB_PASSWORD\n-    value: ***\n+    value: ***",
    ),
    ('["-----BEGIN PRIVATE KEY-----", "FAKE", "-----END PRIVATE KEY-----"]', '["***"]'),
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
    "PWD=/srv/app/releases",
    '{"prior_authorization": "denied_by_payer", "from_token": "USDC", "secret_id": "prod/db"}',
    "sk-KEEP6-running-shoes-42",
    "token = fetch_token(user)",
    "token = next(tokens)",
    'password = os.environ["DB_PASSWORD"]',
    'token = reply.json()["access_token"]',
    "client = Client(api_key=settings.API_KEY, retries=3)",
    "password: ${DB_PASSWORD}",
    "if not password:\n    raise ValueError",
    "The password is incorrect.",
    "password: is too short",
    "The password is too short, and the token was revoked",
    "Your password was reset yesterday at noon",
    'FATAL: password authentication failed for user "app"',
    "cat: /etc/passwd: Permission denied",
    "--- PASS: TestLogin (0.01s)",
    "Token::Ident(name)",
    '{"credentials": {}, "password": null}',
    "Send your name, password and plan.\nThen wait, please.",
    "-----BEGIN PUBLIC KEY-----\nMIIB\n-----END PUBLIC KEY-----",
    "ValueError: expected -----BEGIN RSA PRIVATE KEY----- header\nOrder B-12 failed",
    "/run/secrets/db_password: No such file or directory",
    "Could not read secret: AccessDeniedException",
    "bash: line 1: API_KEY: unbound variable",
    "Access denied for user 'app' (using password: YES)",
    "self.token = token",
    "Client(api_key=api_key)",
    "WHERE token = $1 AND password = ?",
    'echo "$TOKEN" | docker login --password-stdin',
]


@pytest.mark.parametrize("template", MUST_MASK)
def test_must_mask(template):
    for secret in SECRETS:
        text, masked = template.replace("@@", secret, 1), template.replace("@@", "***", 1)
        assert mask_text(text) == masked == mask_text(masked)
        assert secret not in mask_text(json.dumps({"command": text}))


@pytest.mark.parametrize(("text", "masked"), WHOLE_VALUES)
def test_a_mask_covers_the_whole_value(text, masked):
    assert mask_text(text) == masked
    assert mask_text(masked) == masked


@pytest.mark.parametrize("text", [*(text for text, _ in WHOLE_VALUES), *MUST_KEEP, *MUST_MASK])
def test_a_text_in_json_is_masked_as_it_is_alone(text):
    text = text.replace("@@", SECRETS[0], 1)
    twice = json.dumps({"body": json.dumps({"out": text, "n": 1})})
    assert json.loads(json.loads(mask_text(twice))["body"]) == {"out": mask_text(text), "n": 1}


@pytest.mark.parametrize(
    "margin", ["{:6}\t", "{}→", "{}: ", "+", "conf/a.yml-{}-", "web-1  | ", "> ", "[2026-01-02 10:00:00] INFO "]
)
@pytest.mark.parametrize("text", [*MUST_MASK, *(text.replace("FAKE", "@@") for text, _ in WHOLE_VALUES)])
def test_a_margin_before_each_line_hides_no_secret(text, margin):
    lines = f"# settings\n{text}".replace("@@", SECRETS[1], 1).split("\n")
    assert SECRETS[1] not in mask_text("\n".join(margin.format(number) + line for number, line in enumerate(lines)))


PASSWORDS = st.text(string.ascii_letters + string.digits + string.punctuation, max_size=12).map("Zq{}Zq7".format)
LINES = ["DB_PASSWORD={}", "export API_TOKEN={}", "  password: {}", "**Password:** {}", "The password is {}"]


@given(PASSWORDS, st.sampled_from(LINES), st.sampled_from([str, json.dumps, repr]))
def test_no_character_in_a_password_ends_its_mask(password, line, spelled):
    masked = mask_text(spelled(f"first\n{line.format(password)}\nlast"))
    assert "Zq" not in masked
    assert "last" in masked


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=8) | st.sampled_from([*MUST_MASK, *dict(WHOLE_VALUES)]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["password", "auth", "name", "value"]), inner),
    max_leaves=6,
)


@given(JSON, st.sampled_from([None, 1]))
def test_masked_json_is_json(value, indent):
    assert isinstance(json.loads(mask_text(json.dumps([value], indent=indent))), list)


@given(st.sampled_from(MUST_MASK), st.integers(0, 120), st.integers(0, 120))
def test_no_cut_shows_a_piece_of_a_secret(template, start, length):
    text = template.replace("@@", "Zq7" * 10, 1)
    assert not re.search("Zq|q7|7Z", mask_part(text, start, start + length))


@pytest.mark.parametrize("above", [0, 10_000])
def test_a_column_is_known_far_below_its_heading(above):
    table = "Some words.\n" * above + "id,api_key,name\n" + "1,FAKE01,Ana\n" * 100_000
    assert mask_part(table, len(table) - 13, len(table)) == "1,***,Ana\n"


def test_only_what_is_shown_is_read(monkeypatch):
    read = []
    monkeypatch.setattr(masking, "names_in", lambda text: read.append(len(text)) or ())
    text = "row 1, key: 12\n" * 100_000
    Display().text(text)
    Display().preview([text])
    Display(longest=10_000).data({"result": text})
    assert "needle" in Finder("needle").context({"result": f"needle {text}"}, Display(), 100)
    assert sum(read) < len(text) / 10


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
        {"Name": "/prod/db/main", "Type": "SecureString", "Value": secret},
        {"secret_id": "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"},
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
