"""TEMPORARY"""

from slm_lab.env.make import EnvSource  # noqa: F401
