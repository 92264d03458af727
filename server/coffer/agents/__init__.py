"""The coding agents: their configuration, hooks, start context and transcript formats."""
