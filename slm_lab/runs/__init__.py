"""Run folders: the names of their files, what the summary holds, and how files are written."""
