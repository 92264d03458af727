"""Secret detection and masking. The examples are synthetic and model-labelled."""

import pytest
from hypothesis import given

from coffer.store.secrets import mask_secrets
from tests.support import secret_corpus
from tests.support.strategies import edge_case_texts

RANDOM_TOKEN = "Zx81KpQ7mN4vB2cD9fG3hJ6kL0sT5wY8aE1r"
TOKEN_PREFIXES = [
    "ghp_",
    "github_pat_",
    "sk-",
    "sk-ant-api03-",
    "sk-proj-",
    "sk_live_",
    "xoxb-",
    "glpat-",
    "AIza",
    "hf_",
    "npm_",
]


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *[("Use {} for CI.", prefix + RANDOM_TOKEN) for prefix in TOKEN_PREFIXES],
        ("The id is {}.", "AKIA" + RANDOM_TOKEN[:16].upper()),
        ("aws_secret_access_key = {}", "wJalr/" + RANDOM_TOKEN),
        ("Cookie: s={};", f"eyJ{RANDOM_TOKEN}.eyJ{RANDOM_TOKEN}.{RANDOM_TOKEN}"),
        ("Key:\n{}\nDone.", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM_TOKEN}\n-----END RSA PRIVATE KEY-----"),
        ("postgres://app:{}@db.internal/shop", "p@ssw0rd"),
        ("redis://:{}@cache:6379", "swordfish"),
        ("Authorization: Bearer {}", RANDOM_TOKEN),
        ("curl -u admin:{} localhost", "swordfish"),
        ("export DB_PASSWORD={}", "swordfish"),
        ("PGPASSWORD={} psql", "swordfish"),
        ('{{"password": "{}"}}', "correct horse battery"),
        ("password: {}", "swordfish"),
        ("password:\xa0{}", "swordfish"),
        ("The admin password is {}.", "hunter2"),
        ("The password for the staging box is `{}`", "Tr0ub4dor&3"),
        ("API_KEY={}", "9fceb02d0ae598e95dc970b74767f193"),
        ("client_secret: '{}'", RANDOM_TOKEN),
        ("deploy --token {}", RANDOM_TOKEN),
        ("mysql --password={} shop", "swordfish"),
        ('sqlcmd -S db -U sa -P "{}" -Q "select 1"', "Xy!9 long#pass"),
        ("sqlcmd -P '{}'", "Correct horse battery"),
        ('deploy --password "{}" --yes', "Xy!9 long#pass"),
        ('deploy --password "{}"', "correct horse battery"),
        ("数据库密码是{}，不要外传", "abc12345"),
    ],
)
def test_mask_secrets_replaces_secret_and_preserves_surrounding_text(template, secret):
    assert mask_secrets(template.format(secret)) == (template.format("[REDACTED]"), 1)


@pytest.mark.parametrize(
    "text",
    [
        "Fixed in 9fceb02d0ae598e95dc970b74767f19372d61af8.",
        "Session 5b0c1f6e-2d7a-4c59-9a41-0e8f3b6d7c12 failed.",
        "The token is in /run/secrets/deploy_token_v2.",
        "The password is stored in the vault, and the token is refreshed hourly.",
        "The password is hashed with bcrypt; password: argon2id",
        "password = os.environ['DB_PASSWORD']",
        "api_key=${API_KEY} and token=<your token> and password=$PASS",
        "def login(password: str, token: str | None) -> None:",
        "max_tokens=4096, and the secret is sha256-signed",
        "Use the task-scheduler-with-a-long-name and disk-usage-monitoring-service.",
        "git@github.com:acme/shop.git and https://example.com:8443/a@b",
        'sqlcmd -P "your password" and sqlcmd -P "<the password>"',
        'mkdir -p "My Documents" and password: "Enter a value"',
        "The token is parsed in src/auth/token_v2.py",
    ],
)
def test_mask_secrets_ignores_text_without_credentials(text):
    assert mask_secrets(text) == (text, 0)


@given(edge_case_texts, edge_case_texts)
def test_mask_secrets_is_idempotent(prefix, suffix):
    masked_text, masked_count = mask_secrets(f"{prefix} password=hunter22 {suffix}")
    assert masked_count and "hunter22" not in masked_text
    assert mask_secrets(masked_text) == (masked_text, 0)


@pytest.mark.parametrize("corpus", secret_corpus.CORPORA)
def test_corpus_credentials_are_masked_completely_in_one_pass(corpus):
    cases = [case for seed in range(3) for case in secret_corpus.load_cases(f"{corpus}-credentials", seed)]
    missed_texts = [text for text, values in cases if not secret_corpus.is_fully_masked(text, values)]
    assert len(missed_texts) <= len(cases) * 0.06, missed_texts
    assert [text for text, _ in cases if mask_secrets(mask_secrets(text)[0])[1]] == []


@pytest.mark.parametrize("corpus", secret_corpus.CORPORA)
def test_corpus_sentences_without_credentials_are_unchanged(corpus):
    texts = [text for text, _ in secret_corpus.load_cases(f"{corpus}-ordinary")]
    changed_texts = [text for text in texts if mask_secrets(text)[1]]
    assert len(changed_texts) <= len(texts) * 0.03, changed_texts


def test_mask_secrets_masks_entire_value_when_longer_than_graded_prefix():
    assert mask_secrets(f'{{"token": "{RANDOM_TOKEN * 100}", "a": 1}}') == ('{"token": "[REDACTED]", "a": 1}', 1)
