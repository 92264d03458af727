import os
import shutil
import subprocess
import sys

import pytest

from tests.faults.ledger import select_scale
from tests.support.sandbox import ROOT

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.acceptance("fault-disk")
@pytest.mark.timeout(select_scale(full=7200, small=600))
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_full_or_read_only_disk_fails_only_the_current_write(tmp_path, fault):
    if not os.environ.get("CI") and (
        not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode
    ):
        pytest.skip("requires a mount namespace")
    result = subprocess.run([*UNSHARE_COMMAND, sys.executable, "-m", "tests.faults.disk", tmp_path, fault], cwd=ROOT)
    assert result.returncode == 0
