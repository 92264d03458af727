"""Organize, reorg, distill and merge scan: the features that use a language model."""
