"""Training runs: their specs, a user's code, the loop, records, sweeps and statistics."""
