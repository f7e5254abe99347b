"""Those who play the other seats of a game, in training and in evaluation."""
