"""From a file's bytes to plain values."""
