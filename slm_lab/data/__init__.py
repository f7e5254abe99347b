"""Datasets of episodes, through Minari. Nothing is downloaded, and nothing that a file names is imported."""
