"""The daemon: the single process that owns the index and serves all clients."""
