"""TEMPORARY"""

from slm_lab.env.snapshot.attributes import Opaque, Restorer, Saver  # noqa: F401
