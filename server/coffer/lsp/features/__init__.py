"""The features of the language server. Each module exports a `FEATURE`, which `coffer.lsp.server` lists."""
