from pathlib import Path

import pytest

from tests.support.remotes import call_operation, sync_until_converged
from tests.support.sandbox import write_file

FACT_ID = "01JY2D6K7M8P0R4S5TH3V8W1ZA"


def get_versions_by_text(machine):
    [copy] = call_operation(machine, "get_sync_status")["clashes"]
    return {version["text"]: version for version in machine.run_cli_json("sync", "clash", copy)["versions"]}


@pytest.mark.acceptance("editor-resolve-clash")
@pytest.mark.parametrize("retained_index", [0, 1])
def test_clash_reports_authors_and_keeps_either_version_on_every_machine(join_machine, retained_index):
    first, second, third = machines = join_machine(), join_machine(), join_machine()
    texts = ["The base path is /api/v3.", "The base path is /api/v4."]
    for machine, text in zip((first, second), texts, strict=True):
        call_operation(machine, "edit_fact", id=FACT_ID, text=text)
    sync_until_converged(*machines)
    names = [call_operation(machine, "get_sync_status")["machine"] for machine in machines]
    for machine, name in zip(machines, names, strict=True):
        versions = get_versions_by_text(machine)
        assert [versions[text]["machine"] for text in texts] == names[:2]
        assert [versions[text]["is_local"] for text in texts] == [name == author for author in names[:2]]

    [archived] = third.run_cli_json("sync", "keep", get_versions_by_text(third)[texts[retained_index]]["path"])[
        "superseded"
    ]
    assert texts[1 - retained_index] in Path(archived).read_text()
    sync_until_converged(third, first, second)
    for machine in machines:
        assert machine.run_cli_json("memory", "get", FACT_ID)["text"] == texts[retained_index]
        assert call_operation(machine, "get_sync_status")["clashes"] == []
    assert "testing.md" in first.run_cli_expect_error("sync", "keep", first.project_store / "knowledge/testing.md")


def test_topic_clash_reports_authors_when_versions_share_lines(join_machine):
    first, second = join_machine(), join_machine()
    write_file(first.project_store / "knowledge/ports.md", "Web is 80.\n\nMail is 25.\n")
    sync_until_converged(first, second)
    write_file(first.project_store / "knowledge/ports.md", "Web is 81.\n\nMail is 25.\n")
    write_file(second.project_store / "knowledge/ports.md", "Web is 82.\n\nMail is 587.\n")
    sync_until_converged(first, second)
    assert {text[:9]: version["is_local"] for text, version in get_versions_by_text(first).items()} == {
        "Web is 81": True,
        "Web is 82": False,
    }
