"""What is learned of an environment before a run: its spaces, and how it behaves when it is played."""
