"""The language server. Each connection is an `EditorSession`, and each module in `features/` adds one feature."""
