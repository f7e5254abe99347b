"""Logged episodes, from Minari or a table. Nothing is downloaded, and nothing that a file names is imported."""
