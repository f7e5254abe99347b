"""Estimating a policy's return from episodes that another policy played."""
