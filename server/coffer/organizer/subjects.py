"""English words that a title or heading may use although its source doesn't contain them."""

from functools import cache

from coffer.organizer.lexicon import get_stems

# These words don't restrict a statement.
_GENERIC_WORDS = """notes note general misc miscellaneous other overview summary details facts knowledge information
    info reference topic subject section group part project basics background context guide guidelines conventions
    practices process procedure workflow operations ops infrastructure infra tooling tools setup configuration config
    settings policy rules decisions preferences tips gotchas pitfalls troubleshooting architecture design engineering
    management handling maintenance environment system runbook lessons insight pattern choosing choice continued"""

# A word before the colon is a valid label for a text that has any word of its line.
_SUBJECTS = """
deploy deployment release ship shipping rollout delivery publish: canary rollback promote version changelog
rollback rolling back: revert
test suite: pytest jest vitest flaky fixture coverage mock e2e unittest
database db sql data storage: postgres postgresql mysql sqlite mongodb table schema migration query column row snapshot
migration: migrate schema alembic
git vcs version control: commit branch merge rebase push pull tag squash
review: pr approve pull
build compilation: make compile bazel gradle cmake webpack vite bundle
ci pipeline: jenkins actions runner gitlab
package dependency library manager: npm pnpm yarn pip uv cargo poetry lockfile install bun
api http endpoint: rest graphql grpc request response route url
network: port dns proxy host vpn firewall url
server host machine: ssh rack node vm
security: secret credential password token tls certificate auth permission key
tls ssl certificate: https cert
auth authentication login: oauth sso session password token
cache: redis memcached ttl cdn
queue messaging: kafka rabbitmq sqs consumer celery broker
job scheduling schedule: cron nightly worker daily weekly
billing payment invoice finance: refund stripe tax price money cents ledger charge
log monitoring observability alert metric: grafana sentry trace dashboard prometheus
style format lint code: ruff eslint prettier tabs spaces indent naming linter
docs documentation: readme docstring comment wiki
frontend ui: react css vue browser component html
font typography: typeface serif
container docker: kubernetes k8s image helm pod
backup: snapshot restore dump
performance: latency slow fast throughput
timeout limit: deadline quota
error failure: exception crash fail bug
"""

# Subject names that are also common names of one service or component.
_COMPONENTS = "billing payment invoice finance auth authentication login frontend ui messaging shipping delivery"

# A label with one of these nouns names one instance, as in "Storage service".
_INSTANCE_NOUNS = "service svc app application customer client tenant team vendor cluster repo repository module"


@cache
def get_generic_stems() -> set[str]:
    return get_stems(_GENERIC_WORDS)


@cache
def _parse_subjects() -> list[tuple[set[str], set[str]]]:
    return [(get_stems(line.partition(":")[0]), get_stems(line)) for line in _SUBJECTS.strip().split("\n")]


def is_known_term(stem: str) -> bool:
    return any(stem in members for _, members in _parse_subjects())


def is_category(stem: str) -> bool:
    """Return whether `stem` names a kind of work or technology, and not one customer, product or component."""
    return stem not in get_stems(_COMPONENTS) and any(stem in names for names, _ in _parse_subjects())


def is_instance_noun(stem: str) -> bool:
    return stem in get_stems(_INSTANCE_NOUNS)


def is_subject_of(stem: str, source_stems: set[str]) -> bool:
    """Return whether `stem` names a subject to which one of `source_stems` belongs."""
    return any(stem in names and not members.isdisjoint(source_stems) for names, members in _parse_subjects())
