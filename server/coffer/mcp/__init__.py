"""The MCP server, which exposes operations to agents as tools."""
