# The agents' own programs, which the tests in tests/agents run against a scripted model.
AGENT_PACKAGES := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5

.PHONY: agent-tools

agent-tools: .tools/agents/.installed

.tools/agents/.installed: tests/agents/agents.mk
	npm install --prefix .tools/agents --save-exact --no-audit --no-fund --loglevel=error $(AGENT_PACKAGES)
	touch $@
