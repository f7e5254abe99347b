"""The table and the page of policies that were evaluated on the same episodes, at each setting of their environment."""
