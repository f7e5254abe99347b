"""This process and its machine: children, signals, streams, stalls, shared memory, limits, and users' code."""
