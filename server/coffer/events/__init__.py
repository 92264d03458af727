"""Detects, stores and queries events and their resolutions. This package must not import a language model client."""
