"""Edits agents' config files, preserving their formatting."""
