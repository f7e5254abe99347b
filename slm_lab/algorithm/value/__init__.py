"""Algorithms that learn action values and act on them. Those that replay build on dqn.py."""
