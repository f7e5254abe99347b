"""The table and the page of policies that played the same episodes, at each setting of their environment."""
