"""Training runs: their specs, models, loop, records, sweeps and statistics."""
