"""Where sessions run: in this process, in supervised local workers, or on a Ray cluster."""
