"""PettingZoo's parallel environments, in which several agents act at once."""
