"""Checks an environment before a run: finds its spaces, and tests its behaviour with random actions."""
