"""Where sessions run: in this process, in supervised local workers, or on a Ray or Slurm cluster."""
