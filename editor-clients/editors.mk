# The editor clients, and the real editors that their tests drive. Needs Node.js 26; editor-tools needs micromamba too.
VSCODE := editor-clients/vscode
EDITORS := .tools/editors

.PHONY: vscode editor-tools lint-editors pictures

vscode: $(VSCODE)/coffer.vsix

$(VSCODE)/node_modules/.package-lock.json: $(VSCODE)/package-lock.json
	npm --prefix $(VSCODE) ci --ignore-scripts --no-audit --no-fund

$(VSCODE)/coffer.vsix: $(VSCODE)/node_modules/.package-lock.json $(wildcard $(addprefix $(VSCODE)/,src/* media/* package.json README.md))
	npm --prefix $(VSCODE) run --silent package

$(EDITORS)/bin/nvim:
	micromamba create --quiet --yes --prefix $(abspath $(EDITORS)) --channel conda-forge nvim code-server selene stylua

# Chromium and `ip` come from the system's packages: conda-forge has no Chromium.
editor-tools: $(EDITORS)/bin/nvim vscode
	command -v chromium && command -v ip || { apt-get update -qq && apt-get install -qq --yes chromium iproute2; }

lint-editors: $(EDITORS)/bin/nvim $(VSCODE)/node_modules/.package-lock.json
	npm --prefix $(VSCODE) run --silent lint
	cd editor-clients && ../$(EDITORS)/bin/selene --quiet nvim && ../$(EDITORS)/bin/stylua --check nvim

pictures: install editor-tools
	$(BIN)/python -m tests.editors.pictures
