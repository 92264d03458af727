"""Runs coverage-guided fuzzing: `python -m tests.faults.fuzz PARSER [SECONDS]`.

A failing input is saved in the working directory as `crash-*` or `timeout-*`. Add it to `test_parsers.py`.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["coffer"]):
    from tests.faults.parsers import PARSERS

DICTIONARY_TOKENS = [
    "<!-- coffer:journal ",
    "<!-- coffer:rule",
    " -->",
    " id=",
    " origin=",
    " at=",
    " from=",
    "```",
    "~~~",
    "---",
]
DICTIONARY_TOKENS += [
    "2026-06-20T10:00:00+00:00",
    "9999-12-31",
    "- ",
    "1. ",
    "null",
    "true",
    "[]",
    "{}",
    "1e999",
    "\\x0d\\x0a",
]
DICTIONARY_TOKENS += ["\\\\ud83d", "\\\\u0000", "\\\\n"]


def main(parser, seconds="600"):
    check_invariants, seeds = PARSERS[parser]
    with tempfile.TemporaryDirectory() as directory:
        corpus = Path(directory, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(seeds):
            (corpus / str(index)).write_text(seed)
        dictionary_path = Path(directory, "dictionary")
        dictionary_path.write_text("".join(f'"{token}"\n' for token in DICTIONARY_TOKENS))
        options = [f"-max_total_time={seconds}", f"-dict={dictionary_path}", "-timeout=120", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], str(corpus), *options], lambda data: check_invariants(data.decode(errors="ignore")))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
