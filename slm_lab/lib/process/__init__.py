"""This process and its machine: children, shared memory, limits, and loading the user's code."""
