"""`make schemathesis`: requests generated from the OpenAPI document, against a daemon with the sample store."""

import subprocess
import sys
from pathlib import Path

from tests.support.rest import RestClient
from tests.support.sandbox import temporary_sandbox


def build_schemathesis_command(rest, example_count):
    # A request that matches the schema may still be rejected, such as a blank text or a store merged with itself.
    options = [
        "--checks=all",
        "--exclude-checks=positive_data_acceptance",
        f"--max-examples={example_count}",
        "--seed=1",
    ]
    if example_count < 10:
        options.append("--phases=examples,fuzzing")
    options += ["--generation-database=none", "--suppress-health-check=all", "--request-timeout=60", "--no-color"]
    executable = Path(sys.executable).with_name("schemathesis")
    return [
        executable,
        "--config-file",
        Path(__file__).with_name("schemathesis.toml"),
        "run",
        f"{rest.url}/api/v1/openapi.json",
        "-H",
        f"X-Coffer-Token: {rest.token}",
        *options,
    ]


if __name__ == "__main__":
    with temporary_sandbox() as sandbox:
        sandbox.install_sample_store()
        command = build_schemathesis_command(RestClient(sandbox), example_count=100)
        sys.exit(subprocess.run(command, cwd=sandbox.user_home, env=sandbox.env).returncode)
