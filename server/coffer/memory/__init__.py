"""The catalog of memory files, and the operations on facts, rules, journals and handoffs."""
