"""Operating-system-specific calls."""
