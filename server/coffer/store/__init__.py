"""Reads and writes the markdown files, the source of truth. Depends on no index, protocol or model."""
