"""The opponents and teammates in a game, in training and in evaluation."""
