"""The HTTP interface: the operations as REST routes, and MCP at `/mcp`."""
