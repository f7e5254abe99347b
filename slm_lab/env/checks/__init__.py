"""TEMPORARY"""

from slm_lab.env.check.checker import REMEMBERS  # noqa: F401
from slm_lab.env.check.probe import probe  # noqa: F401
from slm_lab.env.check.running import check_env as examine  # noqa: F401
