import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.remotes import call_operation, read_synced_files, sync_until_converged
from tests.support.sandbox import write_file

FACT_ID = "01JY2D6K7M8P0R4S5TH3V8W1ZA"


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    write_file(path, text.replace(old, new))


@pytest.fixture
def machine_pair(join_machine):
    first, second = join_machine(), join_machine()
    yield first, second
    assert read_synced_files(second).items() <= read_synced_files(first).items()
    assert not [name for name, data in read_synced_files(first).items() if re.search(rb"(?m)^(<{7}|={7}|>{7})", data)]


@pytest.mark.acceptance("sync-conflicts")
def test_sync_merges_concurrent_rules_journals_topics_and_settings(machine_pair):
    first, second = machine_pair
    write_file(first.project_store / "rules/rules.md", "# Rules\n\n- Keep.\n- Drop.\n")
    write_file(
        first.project_store / "knowledge/ports.md", "---\ntitle: Ports\nsources: [x]\n---\n\nWeb is 80.\nMail is 25.\n"
    )
    sync_until_converged(first, second)
    replace_in_file(first.project_store / "rules/rules.md", "- Drop.\n", "")
    second.run_cli("memory", "rules", "add", "New.")
    replace_in_file(first.project_store / "knowledge/ports.md", "[x]\n---\n\nWeb is 80", "[x, y]\n---\n\nWeb is 443")
    replace_in_file(
        second.project_store / "knowledge/ports.md",
        "[x]\n---\n\nWeb is 80.\nMail is 25",
        "[x, z]\n---\n\nWeb is 80.\nMail is 587",
    )
    for sandbox, name in ((first, "A"), (second, "B")):
        sandbox.run_cli("memory", "journal", "add", f"From {name}.")
    first.run_cli("memory", "label", "Shop")
    write_file(second.project_store / "store.toml", 'format = 1\nremote = "example.com/shop"\n')
    sync_until_converged(first, second)

    assert (first.project_store / "rules/rules.md").read_text() == "# Rules\n\n- Keep.\n- New.\n"
    assert [entry["text"] for entry in first.run_cli_json("memory", "journal")["entries"][:2]] == ["From B.", "From A."]
    assert first.run_cli_json("memory", "get", "ports")["text"] == "Web is 443.\nMail is 587."
    assert sorted(re.findall(r"- (\w)\n", (first.project_store / "knowledge/ports.md").read_text())) == ["x", "y", "z"]
    store = second.run_cli_json("memory", "stores")["stores"][1]
    assert store["label"] == "Shop" and store["remote"]
    assert first.run_cli_json("sync", "status")["clashes"] == []


@pytest.mark.acceptance("sync-conflicts")
@pytest.mark.parametrize("order", [1, -1])
def test_sync_keeps_newer_handoff_and_prefers_edit_over_deletion(machine_pair, order):
    first, second = machine_pair
    first.start_mcp_client().set_handoff(body="The older plan.")
    second.start_mcp_client().set_handoff(body="The newer plan.")
    first.run_cli("memory", "delete", FACT_ID)
    second.run_cli("memory", "edit", FACT_ID, "The base path is /api/v3.")
    sync_until_converged(*machine_pair[::order])
    for sandbox in machine_pair:
        assert sandbox.start_mcp_client().resume()["body"] == "The newer plan."
        assert any("The older plan." in path.read_text() for path in (sandbox.project_store / "superseded").iterdir())
        assert sandbox.run_cli_json("memory", "get", FACT_ID)["text"] == "The base path is /api/v3."


@pytest.mark.acceptance("sync-conflicts")
def test_clash_keeps_both_versions_and_is_reported_until_resolved(machine_pair):
    first, second = machine_pair
    first.run_cli("memory", "edit", FACT_ID, "The base path is /api/v3.")
    second.run_cli("memory", "edit", FACT_ID, "The base path is /api/v4.")
    first.run_cli("sync")
    assert second.run_cli_json("sync")["clashes"] == 1
    sync_until_converged(first, second)
    for sandbox in machine_pair:
        assert {"The base path is /api/v3.", "The base path is /api/v4."} <= set(
            sandbox.start_mcp_client().recall_texts("base path")
        )
        [copy] = sandbox.run_cli_json("sync", "status")["clashes"]
        [finding] = sandbox.list_doctor_findings("files")
        assert finding["message"].startswith(copy) and "[sync-clash]" in finding["message"]
    second.run_cli("memory", "delete", copy)
    sync_until_converged(second, first)
    assert (
        not first.list_doctor_findings("files")
        and first.run_cli_json("memory", "get", FACT_ID)["text"] == "The base path is /api/v4."
    )


def test_clash_preserves_exact_text_of_both_versions(machine_pair):
    texts = [f" Wording\r\nof {name}\r" for name in "ab"]
    for sandbox, text in zip(machine_pair, texts, strict=True):
        call_operation(sandbox, "edit_fact", id=FACT_ID, text=text)
    sync_until_converged(*machine_pair)
    assert {*texts} <= {fact["text"] for fact in machine_pair[0].run_cli_json("memory", "list")["facts"]}


def test_sync_merges_event_changed_on_both_machines(machine_pair):
    first, second = machine_pair
    event_id = first.start_mcp_client().mark_event(type="aha", summary="The cache was the cause.")["id"]
    sync_until_converged(first, second)
    for sandbox in machine_pair:
        sandbox.commit_files({"a.txt": str(sandbox.user_home)})
        sandbox.start_mcp_client().resolve_event(
            event_id=event_id, kind="commit", ref=sandbox.run_git("rev-parse", "HEAD")
        )
    sync_until_converged(first, second)
    [merged] = first.run_cli_json("events", "list")["events"]
    assert len(merged["related_harness"]) == 2


def test_merge_preserves_bom_and_line_endings(machine_pair):
    first, second = machine_pair
    write_file(first.project_store / "rules/rules.md", "# Rules\n\n- One.\n")
    sync_until_converged(first, second)
    first.run_cli("memory", "rules", "add", "Two.")
    write_file(second.project_store / "rules/rules.md", "\ufeff# Rules\r\n\r\n- Zero.\r\n- One.")
    sync_until_converged(first, second)
    assert (
        second.project_store / "rules/rules.md"
    ).read_bytes().decode() == "\ufeff# Rules\r\n\r\n- Zero.\r\n- One.\r\n- Two.\r\n"


@pytest.mark.acceptance("sync-conflicts")
@pytest.mark.acceptance("sync-restored-backup")
@pytest.mark.parametrize("seed", range(3))
def test_three_machines_converge_under_random_edits(join_machine, git_server, seed):  # noqa: C901  One function for each step.
    """Write a unique marker in each step. Check that only removed markers are missing and no deleted rule remains."""
    rng = random.Random(seed)
    backups = {}
    sandboxes = [
        join_machine(git_server.url),
        join_machine(git_server.url, ignores_case=True, clock_offset=-86_400),
        join_machine(git_server.url, clock_offset=86_400),
    ]
    written, removed, deleted_rules = set(), set(), set()

    def replace_random_line(sandbox, name, new=""):
        path = sandbox.project_store / name
        if path.exists() and (markers := re.findall(r"(?m)^(?:- )?(w\d+w)\n", path.read_text())):
            marker = rng.choice(markers)
            removed.add(marker)
            write_file(path, re.sub(rf"(?m)^(- )?{marker}\n", rf"\g<1>{new}\n" if new else "", path.read_text()))
            return marker
        return None

    def change_random_fact(sandbox, operation, **arguments):
        if facts := [
            fact for fact in call_operation(sandbox, "list_facts")["facts"] if re.fullmatch(r"w\d+w", fact["text"])
        ]:
            fact = rng.choice(sorted(facts, key=lambda fact: fact["text"]))
            removed.add(fact["text"])
            return call_operation(sandbox, operation, id=fact["path"], **arguments)
        return None

    def append_to_topic(sandbox, marker):
        with (sandbox.project_store / "knowledge/testing.md").open("a") as file:
            return file.write(f"{marker}\n")

    def sync_with_mode(sandbox, mode):
        git_server.mode = mode
        try:
            call_operation(sandbox, "run_sync")
        except RuntimeError:
            assert mode != "up"
        git_server.mode = "up"

    def sync_concurrently():
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda sandbox: call_operation(sandbox, "run_sync"), sandboxes))

    def restore_backup(sandbox, marker):
        """Replace `memory/` with the previous backup, or make the first one. Then write before the next sync."""
        sync_with_mode(sandbox, "up")
        copy_file = rng.choice([shutil.copy2, shutil.copyfile])
        backup = shutil.copytree(sandbox.home / "memory", sandbox.user_home / f"backup-{marker}")
        if sandbox in backups:
            if rng.random() < 0.5:
                shutil.rmtree(sandbox.home / "memory")
            shutil.copytree(backups[sandbox], sandbox.home / "memory", copy_function=copy_file, dirs_exist_ok=True)
        backups[sandbox] = backup
        call_operation(sandbox, "add_rule", text=marker)
        sync_with_mode(sandbox, "up")
        return True

    def remove_directory(sandbox, _marker):
        sync_with_mode(sandbox, "up")
        shutil.rmtree(
            sandbox.project_store / rng.choice(["", "rules", "knowledge", "knowledge/inbox"]), ignore_errors=True
        )
        sync_with_mode(sandbox, "up")

    def write_colliding_name(_sandbox, marker):
        path = (
            sandboxes[0].project_store / "knowledge/inbox" / rng.choice(["caf\xe9.md", "Caf\xe9.md", "cafe\u0301.md"])
        )
        return not path.exists() and write_file(path, f"{marker}\n")

    def delete_random_fact(sandbox, _marker):
        change_random_fact(sandbox, "delete_fact")

    # A step returns a truthy value if it wrote its marker.
    steps = [
        restore_backup,
        remove_directory,
        write_colliding_name,
        lambda sandbox, marker: call_operation(sandbox, "remember_fact", text=marker),
        lambda sandbox, marker: call_operation(sandbox, "add_rule", text=marker),
        lambda sandbox, marker: call_operation(sandbox, "add_rule", text=marker),
        lambda sandbox, marker: call_operation(sandbox, "add_journal_entry", text=marker),
        lambda sandbox, marker: call_operation(sandbox, "set_handoff", body=marker),
        lambda sandbox, marker: change_random_fact(sandbox, "edit_fact", text=marker),
        delete_random_fact,
        lambda sandbox, marker: deleted_rules.add(replace_random_line(sandbox, "rules/rules.md")),
        lambda sandbox, marker: replace_random_line(sandbox, "knowledge/testing.md", marker),
        append_to_topic,
        lambda sandbox, marker: sync_with_mode(sandbox, "up"),
        lambda sandbox, marker: sync_with_mode(sandbox, "up"),
        lambda sandbox, marker: sync_with_mode(sandbox, rng.choice(["cut", "deaf"])),
        lambda sandbox, marker: sync_concurrently() if rng.random() < 0.3 else None,
    ]
    for index in range(120):
        marker = f"w{index}w"
        run_step = rng.choice(steps)
        if run_step(rng.choice(sandboxes), marker):
            written.add(marker)
    sync_until_converged(*sandboxes)

    assert read_synced_files(sandboxes[1]) == read_synced_files(sandboxes[2])
    assert read_synced_files(sandboxes[1]).items() <= read_synced_files(sandboxes[0]).items()
    all_text = b"\n".join(read_synced_files(sandboxes[1]).values()).decode()
    assert len(written - removed) > 20
    assert written - removed <= set(re.findall(r"w\d+w", all_text))
    rules = re.findall(r"w\d+w", (sandboxes[0].project_store / "rules/rules.md").read_text())
    assert len(rules) == len(set(rules)) and not deleted_rules & set(rules)
    assert "<<<<<<<" not in all_text


@pytest.mark.acceptance("sync-conflicts")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("has_destination", [False, True])
def test_deleted_rule_stays_deleted_when_other_machine_moves_it(machine_pair, order, has_destination):
    first, second = machine_pair
    write_file(first.project_store / "rules/rules.md", "# Rules\n\n- Unchanged.\n- Deleted.\n- Moved.\n")
    if has_destination:
        write_file(first.project_store / "rules/style.md", "# Style\n\n")
    sync_until_converged(first, second)
    replace_in_file(first.project_store / "rules/rules.md", "- Deleted.\n", "")
    write_file(second.project_store / "rules/rules.md", "# Rules\n\n- Unchanged.\n")
    write_file(second.project_store / "rules/style.md", "# Style\n\n- Deleted.\n- Moved.\n")
    sync_until_converged(*machine_pair[::order])
    for machine in machine_pair:
        assert (machine.project_store / "rules/rules.md").read_text() == "# Rules\n\n- Unchanged.\n"
        assert (machine.project_store / "rules/style.md").read_text() == "# Style\n\n- Moved.\n"
