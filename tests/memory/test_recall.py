"""Recall through the MCP tool."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer.search import chunking
from tests.support.mcp import ToolError
from tests.support.sandbox import is_process_alive, wait_until, write_file

INOTIFY_QUEUE_LIMIT_PATH = Path("/proc/sys/fs/inotify/max_queued_events")
requires_inotify = pytest.mark.skipif(not INOTIFY_QUEUE_LIMIT_PATH.exists(), reason="Requires Linux inotify and /proc")
NOTES = [
    "Deploys go out through the blue-green pipeline every Tuesday.",
    "The staging database is reset each night at two.",
    "Customers are billed in euros, rounded half to even.",
    "The mobile app caches product images for a week.",
    "Support tickets are triaged by whoever is on call.",
    "Unit tests must not touch the network.",
]


@pytest.fixture(params=["keywords", "model"])
def agent(request, sandbox):
    """Return an agent in a project that contains `NOTES`, once without the embedding model and once with it."""
    if request.param == "model":
        sandbox.use_model(request.getfixturevalue("model_directory"))
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    remember_and_index(sandbox, agent, NOTES)
    return agent


def remember_and_index(sandbox, agent, texts, **options):
    for text in texts:
        agent.remember(text=text, **options)
    sandbox.run_cli("reindex", "--wait")


@pytest.mark.acceptance("recall-ranked")
def test_recall_returns_hits_sorted_by_score_with_all_fields(sandbox, agent):
    best_id = agent.remember(text="The staging database runs Postgres 17.")["id"]
    hits = agent.recall(query="staging database Postgres")["hits"]
    assert [hit["text"] for hit in hits[:2]] == ["The staging database runs Postgres 17.", NOTES[1]]
    assert hits[0]["score"] > hits[1]["score"] >= hits[-1]["score"]
    fact = sandbox.run_cli_json("memory", "get", best_id)
    assert hits[0] | {"score": 0} == {
        "id": best_id,
        "text": fact["text"],
        "score": 0,
        "source": f"project:{fact['path']}",
        "time": fact["updated_at"],
        "actor": "agent",
    }
    assert len(agent.recall(query="staging database", top_k=1)["hits"]) == 1

    path = Path(fact["path"])
    path.write_text(path.read_text().replace("17.\n", "18.\n"))
    os.utime(path, (4_102_444_800, 4_102_444_800))
    assert agent.recall(query="Postgres")["hits"][0]["time"] == "2100-01-01T00:00:00+00:00"


@pytest.mark.acceptance("recall-both-scopes")
def test_recall_ranks_project_and_global_together(sandbox, agent):
    weak_match, strong_match = (
        "I like a database with few surprises.",
        "Customers on the annual plan are billed in advance.",
    )
    remember_and_index(sandbox, agent, [weak_match, strong_match], scope="global")
    assert agent.recall_texts("staging database reset", top_k=1) == [NOTES[1]]
    assert agent.recall_texts("annual plan billed in advance")[0] == strong_match
    assert agent.recall_texts("staging database", scope="global")[0] == weak_match
    assert weak_match not in agent.recall_texts("database surprises", scope="project")


@pytest.mark.acceptance("recall-lanes")
def test_recall_searches_only_knowledge_and_journal(sandbox):
    store = sandbox.install_sample_store()
    for name in ("rules/a.md", "handoff/a.md", "events/a.md", "superseded/a.md", "knowledge/INDEX.md"):
        write_file(store / name, "- The quokka is elsewhere.")
    write_file(store / "consolidation-log.md", "2026-06-20T08:00:00+00:00 · quokka")
    agent = sandbox.start_mcp_client()
    assert agent.recall_texts("quokka") == []
    agent.remember(text="The quokka is a fact.")
    journal_path = sandbox.run_cli_json("memory", "journal", "add", "The quokka came by.")["path"]
    sources = {hit["text"]: hit["source"] for hit in agent.recall(query="quokka")["hits"]}
    assert len(sources) == 2
    assert sources["The quokka came by."] == f"project:{journal_path}"
    assert "/knowledge/inbox/" in sources["The quokka is a fact."]


@pytest.mark.acceptance("recall-passages")
def test_recall_returns_matching_section_of_long_document(sandbox):
    store = sandbox.install_sample_store()
    fence = "```sh\n" + "".join(f"# step {index}\n\nrun job {index}\n" for index in range(80)) + "echo ocelot\n```"
    table = (
        "| key | value |\n|---|---|\n"
        + "".join(f"| row {index} | plain |\n" for index in range(100))
        + "| pangolin | x |"
    )
    prose = "\n\n".join(f"Paragraph {index} says little. " * 10 for index in range(30))
    text = f"## Script\n\n{fence}\n\n## Values\n\n{table}\n\n## Story\n\n{prose}\n\nThe quetzal comes last."
    write_file(store / "knowledge/long.md", text)
    agent = sandbox.start_mcp_client()
    assert agent.recall_texts("load balancer") == [
        "## Rolling back\n\nPoint the load balancer at the previous colour. Migrations are not reversed."
    ]
    assert agent.recall_texts("Redis") == ["The cart test was flaky because two workers shared one Redis database."]
    assert agent.recall_texts("ocelot") == [f"## Script\n\n{fence}"]
    assert agent.recall_texts("pangolin") == [f"## Values\n\n{table}"]
    [last_passage] = agent.recall_texts("quetzal")
    assert (
        last_passage.startswith("## Story\n\n")
        and last_passage.endswith("The quetzal comes last.")
        and len(last_passage) < 1300
    )


@pytest.mark.acceptance("replies-bounded")
def test_recall_returns_matching_part_of_long_block_with_header_and_marker(sandbox):
    store = sandbox.install_sample_store()
    header = "| host | role |\n|---|---|\n"
    rows = "".join(f"| web{index} | serves the shop |\n" for index in range(1000))
    code = "".join(f"run job{index}\n" for index in range(1000))
    write_file(store / "knowledge/hosts.md", f"## Hosts\n\n{header}{rows}\n## Script\n\n```sh\n{code}```")
    write_file(store / "knowledge/line.md", f"```json\n{'[1, 2], ' * 2000}ocelot\n```\n\n# {'部署之前' * 2000}穿山甲")
    agent = sandbox.start_mcp_client()

    table_hit, code_hit = agent.recall_texts("web617")[0], agent.recall_texts("job617")[0]

    assert table_hit.startswith(f"## Hosts\n\n{header}") and "| web617 | serves the shop |\n" in table_hit
    assert code_hit.startswith("## Script\n\n```sh\n") and "run job617\n" in code_hit
    assert "\n\n[… excerpt: table rows " in table_hit and "\n```\n\n[… excerpt: code block lines " in code_hit
    for query in ("web617", "job617", "ocelot", "穿山甲"):
        hits = agent.recall_texts(query)
        assert query in hits[0] and max(map(len, hits)) <= 2500


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "\n", "\n# ", "\n```", "\n> ", "\n    ", "\n- ", "\n\n| a | b |\n|-|-|\n", "\n===\n"]),
            st.sampled_from(["x", "部", " ", "`", "| a | b |\n", "word ", "line\r\n", "-", "\n"]),
            st.sampled_from([1, 150, 3000]),
        ),
        max_size=4,
    )
)
def test_passages_of_any_document_have_at_most_2500_characters(pieces):
    text = "".join(prefix + unit * count for prefix, unit, count in pieces)
    assert max(len(section.text) for section in chunking.split_into_sections(text, split_at_headings=True)) <= 2500


@pytest.mark.acceptance("sync-clock-skew")
def test_future_dated_fact_is_listed_after_later_fact(sandbox):
    sandbox.create_repo()
    path = write_file(
        sandbox.get_store_directory() / "knowledge/inbox/skewed.md",
        "---\nupdated_at: 2099-01-01\n---\nFrom a wrong clock.",
    )
    os.utime(path, (1_780_000_000, 1_780_000_000))
    sandbox.run_cli("memory", "add", "Written afterwards.")

    facts = sandbox.run_cli_json("memory", "list")["facts"]

    assert [fact["text"] for fact in facts] == ["Written afterwards.", "From a wrong clock."]
    assert facts[1]["updated_at"].startswith("2099-01-01")


@pytest.mark.acceptance("recall-sees-edits")
@pytest.mark.parametrize("watcher_state", ["on", "off", pytest.param("overflowed", marks=requires_inotify)])
def test_next_recall_reflects_any_file_change(sandbox, watcher_state):
    knowledge = sandbox.install_sample_store() / "knowledge"
    sandbox.write_config(f"watch_files = {str(watcher_state != 'off').lower()}")
    agent = sandbox.start_mcp_client()
    agent.recall(query="first")
    pid = sandbox.get_daemon_pid()

    def recall_after_change(change, query):
        if watcher_state == "overflowed":
            os.kill(pid, signal.SIGSTOP)
            for index in range(int(INOTIFY_QUEUE_LIMIT_PATH.read_text()) + 1):
                os.utime(knowledge / ("testing.md", "releasing.md")[index % 2])
        try:
            change()
        finally:
            os.kill(pid, signal.SIGCONT)
        return [hit["source"].rpartition("/knowledge/")[2] for hit in agent.recall(query=query)["hits"]]

    def overwrite_preserving_mtime(path, text):
        file_stat = path.stat()
        path.write_text(text)
        os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))

    note = knowledge / "new/a.md"
    external_file = write_file(sandbox.user_home / "outside.md", "yak")
    assert recall_after_change(lambda: write_file(note, "ibex"), "ibex") == ["new/a.md"]
    assert recall_after_change(lambda: overwrite_preserving_mtime(note, "lynx"), "lynx") == ["new/a.md"]
    assert agent.recall_texts("ibex") == []
    assert recall_after_change(lambda: note.rename(note.with_name("b.md")), "lynx") == ["new/b.md"]
    assert recall_after_change(lambda: note.parent.rename(knowledge / "moved"), "lynx") == ["moved/b.md"]
    assert recall_after_change(lambda: shutil.rmtree(knowledge / "moved"), "lynx") == []
    assert recall_after_change(lambda: (knowledge / "soft.md").symlink_to(external_file), "yak") == ["soft.md"]
    assert recall_after_change(lambda: overwrite_preserving_mtime(external_file, "gnu"), "gnu") == ["soft.md"]
    assert recall_after_change(lambda: (knowledge / "soft.md").unlink(), "gnu") == []
    assert recall_after_change(lambda: (knowledge / "hard.md").hardlink_to(external_file), "gnu") == ["hard.md"]
    assert recall_after_change(lambda: overwrite_preserving_mtime(external_file, "elk"), "elk") == ["hard.md"]


@pytest.mark.acceptance("recall-any-language")
def test_recall_matches_mid_sentence_word_in_any_script(sandbox, agent):
    sentences = {
        "幂等": "支付回调必须幂等，否则网关重发时会重复扣款。",
        "缓存": "商品图片的缓存时间是一周。",
        "データベース": "本番のデータベースは毎晩バックアップされます。",
        "배포": "금요일에는 배포를 하지 않습니다.",
        "миграции": "Все миграции выполняются до запуска.",
        "déploiement": "Le déploiement se fait à minuit.",
    }
    remember_and_index(sandbox, agent, sentences.values())
    for word, sentence in (sentences | {"deploiement": sentences["déploiement"]}).items():
        assert agent.recall_texts(word)[0] == sentence


@pytest.mark.acceptance("recall-code-words")
def test_recall_matches_identifiers_and_code_tokens(sandbox, agent):
    spellings = ["getUserById", "get_user_by_id", "get user by id"]
    identifier_notes = [f"Calling {spelling} is slow." for spelling in spellings]
    notes_by_token = {
        "C++": "The core is in C++ now.",
        "--no-verify": "Never pass --no-verify.",
        "src/api/v2.py": "See src/api/v2.py.",
    }
    remember_and_index(
        sandbox,
        agent,
        [
            *identifier_notes,
            *notes_by_token.values(),
            "The core is in C now.",
            "Always verify first.",
            "See src/api/v1.py.",
        ],
    )
    for spelling in spellings:
        assert sorted(agent.recall_texts(spelling)[:3]) == sorted(identifier_notes)
    for query, note in notes_by_token.items():
        assert agent.recall_texts(query)[0] == note


@pytest.mark.acceptance("recall-query-is-text")
def test_recall_treats_query_operators_as_text(agent):
    for query in (
        '"staging',
        "title:staging",
        "[staging TO",
        "(staging",
        "staging AND",
        "-staging",
        "NOT staging",
        "staging^2~",
    ):
        assert agent.recall_texts(query)[0] == NOTES[1], query
    assert set(agent.recall_texts("staging AND euros")) >= {NOTES[1], NOTES[2]}
    for query in ("*", "'; DROP TABLE entries; --", "\0", "/.*/"):
        assert len(agent.recall_texts(query, top_k=20)) < len(NOTES)
    assert agent.recall_texts("staging " * 512)[0] == NOTES[1]
    for query, code in (("", "EMPTY"), ("x" * 4097, "TOO_LONG")):
        with pytest.raises(ToolError) as raised:
            agent.recall(query=query)
        assert raised.value.code == code
    raised.match("4,096")


@pytest.mark.acceptance("recall-nothing")
def test_unrelated_query_returns_no_hits(agent):
    for query in ("what is the tallest volcano on Mars?", "how do I bake sourdough bread", "zxqv", "恐龙为什么灭绝"):
        assert agent.recall_texts(query) == [], query


def test_recall_matches_paraphrase_with_model(sandbox, model_directory):
    sandbox.use_model(model_directory)
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    remember_and_index(sandbox, agent, NOTES)
    assert agent.recall_texts("which currency do invoices use?")[0] == NOTES[2]


@pytest.mark.acceptance("recall-flags-missing-code")
def test_recall_hit_lists_deleted_paths(sandbox):
    repo = sandbox.create_repo(files={"src/cart.py": "", "src/tax.py": ""})
    agent = sandbox.start_mcp_client()
    agent.remember(text="Totals are in `src/cart.py` and src/tax.py, not in src/never.py and/or elsewhere.")
    assert "missing" not in agent.recall(query="totals")["hits"][0]
    (repo / "src/tax.py").unlink()
    assert agent.recall(query="totals")["hits"][0]["missing"] == ["src/tax.py"]


CORRUPTIONS = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "corrupt": lambda path: path.write_bytes(b"\xa5" * path.stat().st_size),
}


@pytest.mark.acceptance("index-disposable")
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("daemon", ["stopped", "running"])
def test_corrupt_index_is_rebuilt_automatically(sandbox, corruption, daemon):
    store = sandbox.install_sample_store()
    expected_reply = sandbox.run_cli_json("memory", "recall", "release database")
    sandbox.run_cli("reindex", "--wait")
    if daemon == "stopped":
        pid = sandbox.get_daemon_pid()
        sandbox.run_cli("daemon", "stop")
        wait_until(lambda: not is_process_alive(pid))
    for path in [*(sandbox.home / "cache").rglob("*")]:
        if path.is_file():
            CORRUPTIONS[corruption](path)
    assert sandbox.start_mcp_client().recall(query="release database") == expected_reply
    write_file(store / "knowledge/new.md", "The vole came later.")
    assert sandbox.start_mcp_client().recall_texts("vole") == ["The vole came later."]


WORDS = ["cart", "tax", "queue", "getUser", "缓存", "\n\n## Heading\n\n", "\n<!-- coffer:journal 2026-01-01 -->\n"]
FILE_NAMES = st.sampled_from(
    ["knowledge/a.md", "knowledge/inbox/b.md", "knowledge/x/c.md", "journal/2026-01-01.md", "rules/d.md"]
)
EDITS = st.lists(
    st.tuples(FILE_NAMES, st.none() | FILE_NAMES | st.lists(st.sampled_from(WORDS), max_size=8)), max_size=8
)


@pytest.mark.acceptance("index-disposable")
def test_edited_index_returns_same_results_as_rebuilt_index(sandbox):
    store = sandbox.install_sample_store()
    agent = sandbox.start_mcp_client()

    def run_queries():
        return [agent.recall(query=word, top_k=20) for word in ("cart tax", "queue user", "缓存 heading")]

    @settings(max_examples=8)
    @given(st.lists(EDITS, min_size=2, max_size=4))
    def check_matches_rebuilt_index(rounds):
        for edits in rounds:
            for name, edit in edits:
                if isinstance(edit, list):
                    write_file(store / name, " ".join(edit))
                elif (store / name).exists() and edit:
                    (store / edit).parent.mkdir(exist_ok=True)
                    (store / name).rename(store / edit)
                else:
                    (store / name).unlink(missing_ok=True)
            incremental_results = run_queries(), agent.list_memory()
        sandbox.run_cli("daemon", "stop")
        shutil.rmtree(sandbox.home / "cache")
        assert (run_queries(), agent.list_memory()) == incremental_results

    check_matches_rebuilt_index()
