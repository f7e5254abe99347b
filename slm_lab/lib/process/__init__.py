"""This process and its machine: children, signals, streams, stalls, shared memory, limits, and loading the user's code."""
