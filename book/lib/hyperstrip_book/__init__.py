"""What only the book needs: its plans, verdicts, prose and figures. None of it is public."""
