"""The tools' functions, which `mcp.tool_table` lists. Their docstrings are the descriptions sent to models."""
