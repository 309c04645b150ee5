"""What a notebook shows: its prose, parameters, tables and verdicts."""
