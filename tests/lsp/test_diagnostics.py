from pathlib import Path

import pytest

from coffer.memory import near_duplicates
from coffer.projects import renames
from coffer.store import fact_files
from tests.support.lsp import apply_code_action, make_range
from tests.support.sandbox import write_file

TOKEN = "ghp_" + "a1B2" * 9
MODULE_SOURCE = "".join(f"def step_{index}(): return {index}\n" for index in range(20))


def create_files_with_diagnostics(sandbox):
    """Create one memory file for each diagnostic code, and return the paths by code."""
    sandbox.create_repo(files={"src/cart.py": MODULE_SOURCE})
    agent = sandbox.start_mcp_client()

    def remember_fact(text):
        return Path(sandbox.run_cli_json("memory", "get", agent.remember(text=text)["id"])["path"])

    remember_fact("Run the integration tests with make check before every release.")
    inbox = sandbox.get_store_directory() / "knowledge/inbox"
    write_file(inbox / "first.md", "---\nid: SAME\n---\n\nOne thing.\n")
    files = {
        "near-duplicate": remember_fact("Always run the integration tests with make check before a release."),
        "missing-path": remember_fact("Totals are rounded.\nSee src/cart.py for how."),
        "broken-frontmatter": write_file(inbox / "broken.md", "---\ntitle: fine\nid: [oops\n---\n\nBody.\n"),
        "repeated-id": write_file(
            inbox / "second.md", "---\r\ntitle: Two\r\nid: SAME\r\n---\r\n\r\nAnother matter.\r\n"
        ),
        "likely-secret": write_file(inbox / "secret.md", f"Deploys\n\nUse {TOKEN} for now.\n"),
    }
    (sandbox.cwd / "lib").mkdir()
    sandbox.run_git("mv", "src/cart.py", "lib/basket.py")
    return files


def get_underlined_text(text, diagnostic):
    start, end = diagnostic["range"].values()
    return text.splitlines()[start["line"]][start["character"] : end["character"]]


@pytest.mark.acceptance("lsp-diagnostics")
def test_diagnostics_are_published_for_memory_files_only(sandbox):
    files = create_files_with_diagnostics(sandbox)
    editor = sandbox.start_lsp_client()
    source = write_file(sandbox.cwd / "knowledge/notes.md", f"---\nid: [oops\n---\n{TOKEN} src/cart.py\n")
    editor.open_document(source)
    expected_underlines = {
        "near-duplicate": "Always run the integration tests with make check before a release.",
        "missing-path": "src/cart.py",
        "broken-frontmatter": "id: [oops",
        "repeated-id": "id: SAME",
        "likely-secret": TOKEN,
    }
    doctor_output = "\n".join(finding["message"] for finding in sandbox.list_doctor_findings("files"))
    for code, path in files.items():
        text = editor.open_document(path)
        [diagnostic] = editor.wait_for_diagnostics(path, code)
        assert (get_underlined_text(text, diagnostic), diagnostic["source"]) == (expected_underlines[code], "coffer")
        assert f"{path}:{diagnostic['range']['start']['line'] + 1}: {diagnostic['message']} [{code}]" in doctor_output

    editor.change_document(files["broken-frontmatter"], "Fixed, and not saved yet.")
    editor.wait_for_diagnostics(files["broken-frontmatter"])
    assert source.as_uri() not in [(message.get("params") or {}).get("uri") for message in editor.received]


def test_closed_file_diagnostic_is_cleared_when_file_is_deleted(sandbox):
    editor = sandbox.start_lsp_client()
    binary_path = write_file(sandbox.global_store / "knowledge/picture.md", b"\x89PNG\xff")
    editor.wait_for_diagnostics(binary_path, "not-text")
    binary_path.unlink()
    editor.wait_for_diagnostics(binary_path)


@pytest.mark.acceptance("lsp-quick-fixes")
def test_quick_fixes_clear_their_diagnostics(sandbox):
    files = create_files_with_diagnostics(sandbox)
    editor = sandbox.start_lsp_client()

    def get_quick_fixes(code):
        text = editor.open_document(files[code])
        [diagnostic] = editor.wait_for_diagnostics(files[code], code)
        actions = editor.get_code_actions(files[code], diagnostic["range"])
        return text, {title: action for title, action in actions.items() if action["kind"] == "quickfix"}

    def apply_quick_fix(code, title):
        text, actions = get_quick_fixes(code)
        write_file(files[code], fixed_text := apply_code_action(text, actions[title]))
        editor.change_document(files[code], fixed_text)
        editor.wait_for_diagnostics(files[code])
        return fixed_text

    renamed_text = apply_quick_fix("missing-path", "Follow the rename to lib/basket.py")
    assert "See lib/basket.py for how." in renamed_text and "cart.py" not in renamed_text.split("paths:")[1]
    assert apply_quick_fix("likely-secret", "Mask the secret") == "Deploys\n\nUse [REDACTED] for now.\n"
    new_id_text = apply_quick_fix("repeated-id", "Give this file a new id")
    assert "SAME" not in new_id_text and new_id_text.count("\n") == new_id_text.count("\r\n") == 6
    editor.execute_command(get_quick_fixes("near-duplicate")[1]["Delete this duplicate"]["command"])
    assert not files["near-duplicate"].exists()
    assert get_quick_fixes("broken-frontmatter")[1] == {}
    assert len(sandbox.list_doctor_findings("files")) == 1


def test_quick_fix_stops_checking_deleted_path(sandbox):
    sandbox.create_repo(files={"old.py": MODULE_SOURCE})
    path = Path(
        sandbox.run_cli_json("memory", "get", sandbox.start_mcp_client().remember(text="old.py was slow.")["id"])[
            "path"
        ]
    )
    (sandbox.cwd / "old.py").unlink()
    editor = sandbox.start_lsp_client()
    text = editor.open_document(path)
    [title] = [title for title in editor.get_code_actions(path, make_range(0, 0, 99, 0)) if "old.py" in title]
    editor.wait_for_diagnostics(path, "missing-path")
    editor.change_document(
        path, fixed_text := apply_code_action(text, editor.get_code_actions(path, make_range(0, 0, 99, 0))[title])
    )
    editor.wait_for_diagnostics(path)
    assert fixed_text.endswith("old.py was slow.\n")


def test_follow_renames_tracks_commits_edits_and_moved_directories(sandbox):
    repo = sandbox.create_repo(
        files={"a/one.py": MODULE_SOURCE, "a/deep/two.py": MODULE_SOURCE[::-1], "gone.py": "x = 1\n"}
    )
    sandbox.run_git("mv", "a/one.py", "uno.py")
    sandbox.run_git("rm", "-q", "gone.py")
    sandbox.commit_files({})
    sandbox.commit_files({"uno.py": "Rewritten.\n" * 30})
    (repo / "uno.py").rename(repo / "eins.py")
    (repo / "a").rename(repo / "b")
    new_paths = [renames.follow_renames(repo, path) for path in ("a/one.py", "a/deep", "gone.py", "never.py")]
    assert new_paths == ["eins.py", "b/deep", None, None]


@pytest.mark.parametrize(
    ("older_text", "newer_text", "is_duplicate"),
    [
        ("The API base path is /api/v2.", "the api's base path is /api/v2", True),
        ("发布之前必须运行全部集成测试", "发布之前必须运行全部集成测试。", True),
        (
            "The staging server listens on port 8443 behind the proxy.",
            "The staging server listens on port 9443 behind the proxy.",
            False,
        ),
        ("Do run the migrations on deploy.", "Do not run the migrations on deploy.", False),
        ("Prefer tabs over spaces.", "Prefer spaces over tabs.", False),
        ("...", "!!!", False),
    ],
)
def test_near_duplicates_require_same_numbers_negation_and_word_order(older_text, newer_text, is_duplicate):
    entries = [
        fact_files.parse_fact_file("knowledge", f"knowledge/{index}.md", text, index).entries[0]
        for index, text in enumerate((older_text, newer_text))
    ]
    expected = [(newer_text, older_text)] if is_duplicate else []
    assert [(new.text, old.text) for new, old in near_duplicates.find_near_duplicates(entries)] == expected


@pytest.mark.acceptance("lsp-quick-fixes")
def test_mark_as_not_a_secret_keeps_text_and_clears_diagnostic(sandbox):
    path = write_file(sandbox.global_store / "knowledge/a.md", "The password is hunter22x\n")
    editor = sandbox.start_lsp_client()
    text = editor.open_document(path)
    [diagnostic] = editor.wait_for_diagnostics(path, "likely-secret")
    action = editor.get_code_actions(path, diagnostic["range"])["Mark as not a secret"]
    editor.change_document(path, marked_text := apply_code_action(text, action))
    editor.wait_for_diagnostics(path)
    assert marked_text.endswith(text) and not action["isPreferred"]
