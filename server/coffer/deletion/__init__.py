"""Implements deletion to the trash, restoration and permanent erasure."""
