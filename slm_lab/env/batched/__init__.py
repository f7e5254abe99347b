"""Environments that step many copies in one call: Gymnasium's vectors, EnvPool, and those written in PyTorch.

Only the modules that run a `TensorEnv` load torch, and they are imported when one is met.
"""
