"""Specs as data: from a file's text to a `RawSpec`, and from its blocks to a frozen `Spec`.

Nothing here opens an environment or builds a net. This module imports nothing, so that a file with a syntax error is
refused before torch has loaded.
"""
