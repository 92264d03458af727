"""`coffer doctor` and `coffer reindex`."""
