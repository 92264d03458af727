"""`coffer doctor`."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support.sandbox import write_file

# An editor that fixes the invalid frontmatter in the file that it is given.
EDITOR_SCRIPT = """import pathlib, sys
path = pathlib.Path(sys.argv[-1])
path.write_text(path.read_text().replace("a: b", "a b"))
"""


@pytest.mark.acceptance("doctor")
def test_doctor_reports_each_check_with_working_fix_command(sandbox, model_directory):
    invalid_file = write_file(sandbox.install_sample_store() / "knowledge/broken.md", "---\ntitle: a: b\n---\nWords.")
    (sandbox.user_home / ".claude").mkdir()
    result = sandbox.run_cli_unchecked("doctor", "--json")
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == 1
    assert {finding["check"] for finding in findings} >= {"daemon", "index", "model", "files", "agents"}
    fixes = {finding["check"]: finding["fix"] for finding in findings if finding["status"] != "ok"}
    assert fixes.keys() == {"model", "files", "agents"}
    assert all(f"run: {fix}" in sandbox.run_cli_unchecked("doctor").stdout for fix in fixes.values())

    sandbox.use_model(model_directory)
    editor = write_file(sandbox.user_home / "editor.py", EDITOR_SCRIPT)
    env = sandbox.env | {"EDITOR": shlex.join([sys.executable, str(editor)])}
    for fix in fixes.values():
        subprocess.run(fix, shell=True, env=env, cwd=sandbox.cwd, input="y\n" * 9, text=True, check=True)
    sandbox.run_cli("reindex", "--wait")
    assert "title: a b" in invalid_file.read_text()
    assert [finding["check"] for finding in sandbox.list_doctor_findings() if "hook" not in finding["message"]] == []
    assert sandbox.run_cli_unchecked("doctor").returncode == 0
