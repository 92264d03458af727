"""Indexes agents' transcripts, and provides the operations that list, read and search threads."""
