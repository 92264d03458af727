"""One local memory that coding agents share."""

__version__ = "0.2.0"
