"""From a file to a checked, frozen spec: reader.py, then raw.py, then resolve.py.

This module imports nothing, so that a file with a syntax error is refused before torch has loaded.
"""
