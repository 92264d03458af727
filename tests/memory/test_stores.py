"""Store names, labels and metrics."""

from unittest.mock import Mock

import pytest

from coffer.app import App
from coffer.memory import stores
from coffer.operation import Caller
from coffer.store.ids import derive_id
from coffer.system import files
from tests.support.sandbox import read_directory_tree, write_file


def get_stores_by_display_name(sandbox):
    return {
        store["display_name"]: store
        for store in sandbox.run_cli_json("memory", "stores", cwd=sandbox.user_home)["stores"]
    }


@pytest.mark.acceptance("store-names")
def test_store_resolves_by_label_directory_remote_or_name(sandbox):
    shop_repo = sandbox.create_repo("work/shop", "https://git.example.com/acme/store.git")
    sandbox.run_cli("memory", "add", "The walrus fact.")
    name = f"project-{sandbox.get_store_directory().name}"
    assert get_stores_by_display_name(sandbox)["shop"]["checkout"] == str(shop_repo)
    sandbox.run_cli("memory", "label", "Web shop")
    [row] = [line for line in sandbox.run_cli("memory", "stores").splitlines() if line.startswith("Web shop")]
    assert str(shop_repo) in row
    for alias in ("Web shop", "shop", str(shop_repo), "git.example.com/acme/store", name):
        assert sandbox.run_cli_json("memory", "list", "--store", alias, cwd=sandbox.user_home)["total"] == 1
    assert sandbox.run_cli_json("memory", "metrics")["name"] == name

    other_repo = sandbox.create_repo("play/shop")
    sandbox.run_cli("memory", "add", "Another fact.", cwd=other_repo)
    stderr = sandbox.run_cli_expect_error("memory", "list", "--store", "shop")
    assert name in stderr and str(other_repo) in stderr

    sandbox.run_cli("memory", "label", "")
    (sandbox.home / "state/checkouts.json").unlink()
    assert get_stores_by_display_name(sandbox).keys() == {
        "global",
        "git.example.com/acme/store",
        f"project-{sandbox.get_store_directory(other_repo).name}",
    }


@pytest.mark.acceptance("store-label")
def test_label_is_normalized_cleared_and_rejected_for_unknown_store(sandbox):
    sandbox.install_sample_store()
    assert sandbox.run_cli_json("memory", "label", '  The "shop" \n')["label"] == 'The "shop"'
    assert 'The "shop"' in get_stores_by_display_name(sandbox)
    assert sandbox.run_cli_json("memory", "label", "   ")["label"] is None
    initial_files = read_directory_tree(sandbox.home / "memory")
    assert "no store called" in sandbox.run_cli_expect_error(
        "memory", "label", "Ghost", "--store", "project-" + "1" * 26
    )
    assert read_directory_tree(sandbox.home / "memory") == initial_files
    assert len([*(sandbox.home / "memory/projects").iterdir()]) == 1


@pytest.mark.acceptance("store-metrics")
def test_metrics_report_fact_count_and_store_size(sandbox):
    store = sandbox.install_sample_store()
    size = sum(map(len, read_directory_tree(store).values()))
    assert sandbox.run_cli_json("memory", "metrics") == {
        "name": f"project-{store.name}",
        "facts": 4,
        "bytes": size,
        "folder_path": str(store),
    }
    assert sandbox.run_cli_json("memory", "metrics", "--scope", "global")["facts"] == 1


@pytest.mark.acceptance("daemon-no-silent-failure")
def test_list_stores_reads_each_store_constant_number_of_times(tmp_path, monkeypatch):
    def count_file_reads(store_count):
        home = tmp_path / str(store_count)
        for index in range(store_count):
            write_file(home / f"memory/projects/{derive_id(str(index))}/store.toml", "format = 1\n")
        with monkeypatch.context() as patch:
            patch.setattr(files, "read_bytes", read_bytes := Mock(wraps=files.read_bytes))
            assert len(stores.list_stores(App(home), Caller("user", "cli")).stores) == store_count + 1
        return read_bytes.call_count

    assert count_file_reads(40) <= 4 * count_file_reads(10)
