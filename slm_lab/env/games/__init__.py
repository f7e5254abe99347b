"""Running the episodes of PettingZoo's environments, and what it takes to play one as a game."""
