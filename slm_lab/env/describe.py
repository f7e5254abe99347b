"""TEMPORARY"""

from slm_lab.env.spaces import describe_actions, describe_observations  # noqa: F401
