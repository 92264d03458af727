# OpenCode 2 has its own prefix, because both major versions install a program named `opencode`.
agent-tools: .tools/opencode-2/.installed

.tools/opencode-2/.installed: tests/agents/opencode-2.mk
	npm install --prefix .tools/opencode-2 --save-exact --no-audit --no-fund --loglevel=error @opencode/cli@2.2.5
	touch $@
