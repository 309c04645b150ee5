"""Pictures of maps and of runs, and the files that they are written to."""
