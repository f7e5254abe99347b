"""Using the weights that a run has saved: loading, measuring, watching and exporting."""
