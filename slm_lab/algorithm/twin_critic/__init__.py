"""Algorithms whose actor climbs two critics, all trained from replay."""
