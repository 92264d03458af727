"""The language model's client, settings and token budget."""
