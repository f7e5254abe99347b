"""A policy as a C file for a controller, generated from a trace of the policy's own code.

step.py is the function that is traced, decompose.py simplifies some of its operations, operations.py turns each into
loops, program.py drops what need not run and lays out the stack, source.py and header.py write the C, check.py
compares it with the policy, and files.py does all of that in order.
"""

from slm_lab.trained.c_export.check import Agreement
from slm_lab.trained.c_export.files import export_c

__all__ = ["Agreement", "export_c"]
