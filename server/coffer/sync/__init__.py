"""Syncs `memory/` between machines through a git remote. Git transfers the objects; this package merges them."""
