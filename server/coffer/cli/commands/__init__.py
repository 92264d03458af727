"""The commands, in about one module per feature. `cli.main.COMMAND_LOADERS` lists the top-level ones."""
