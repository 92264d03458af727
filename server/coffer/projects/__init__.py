"""Resolves a directory to its project and store, and controls access between projects."""
