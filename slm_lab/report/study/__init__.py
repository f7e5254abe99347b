"""The report of a study, and its verdicts."""
