"""Saving an environment in the middle of an episode, as plain data."""
