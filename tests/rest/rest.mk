.PHONY: schemathesis conformance

schemathesis: install
	$(BIN)/python -m tests.rest.schema

conformance: install
	npm install --silent --no-package-lock --prefix tests/rest/conformance
	$(BIN)/python -m tests.rest.conformance
