"""What `make book` runs, and what trains the runs that it reads."""
