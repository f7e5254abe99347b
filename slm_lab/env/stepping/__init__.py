"""Stepping copies side by side, in this process or in others, and watching what they give."""
