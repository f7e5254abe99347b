"""TEMPORARY"""

from slm_lab.env.goals import check_goals  # noqa: F401
