.PHONY: stress fuzz

# The fault scenarios at full size. `make test` runs them small.
stress: install
	COFFER_STRESS=1 $(BIN)/pytest -s tests/faults

fuzz: install
	$(UV) sync --quiet --locked --inexact --group fuzz
	for parser in journal rules transcripts; do $(BIN)/python -m tests.faults.fuzz $$parser || exit; done
