"""Imports other programs' memories."""
