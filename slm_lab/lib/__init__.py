"""Pieces that know nothing of the rest of the package."""
