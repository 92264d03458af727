"""The README's commands in an empty HOME, from building the wheel to a fact on hover."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.editors.nvim import start_neovim
from tests.editors.tools import require_prerequisite
from tests.support import agents
from tests.support.sandbox import ROOT, wait_until

FACT = "`round_total` rounds half to even, as the bank does."
# The package cache outlives the temporary HOME.
UV_CACHE_DIRECTORY = os.environ.get("UV_CACHE_DIR") or str(Path.home() / ".cache/uv")


def test_installed_wheel_shows_real_agents_fact_on_hover(sandbox, model_directory):
    agents.require_agents()
    uv = require_prerequisite(
        shutil.which("uv", path=ROOT / ".tools/uv/bin") or shutil.which("uv"), "uv is not installed"
    )
    source = sandbox.create_repo(files={"billing.py": "def round_total(cents): ...\n"}) / "billing.py"
    install_env = os.environ | {"HOME": str(sandbox.user_home), "UV_CACHE_DIR": UV_CACHE_DIRECTORY}
    subprocess.run([uv, "build", "--wheel", "--out-dir", sandbox.user_home, ROOT], env=install_env, check=True)
    subprocess.run(
        [uv, "tool", "install", "--python", "3.14", *sandbox.user_home.glob("*.whl")],
        env=install_env,
        cwd=sandbox.user_home,
        check=True,
    )

    sandbox.use_model(model_directory)
    env = sandbox.env | {
        "PATH": os.pathsep.join(
            [f"{sandbox.user_home}/.local/bin", agents.build_agent_environment(sandbox.user_home)["PATH"]]
        )
    }
    for command in ("coffer setup", "coffer setup nvim"):
        assert command in (ROOT / "README.md").read_text()
        subprocess.run([*command.split(), "--yes"], env=env, cwd=sandbox.user_home, check=True)
    assert str(ROOT / ".venv") not in (sandbox.user_home / ".claude.json").read_text()

    agents.run_agent(
        "claude_code",
        sandbox.user_home,
        sandbox.cwd,
        "Remember that.",
        agents.make_tool_call_step("coffer__remember", text=FACT),
    )
    with start_neovim(env, sandbox.cwd) as nvim:
        nvim.open_file(source)
        nvim.move_cursor_to("round_total")
        nvim.press_keys("K")
        wait_until(lambda: "as the bank does" in nvim.get_floating_text())
    subprocess.run(["coffer", "doctor"], env=env, cwd=sandbox.cwd, check=True)
