"""Everything that is made from a run folder's files: tables, metrics and report.html. Nothing here imports torch."""
