"""Constraints that train: each is a reward channel with a critic and a Lagrange multiplier."""
