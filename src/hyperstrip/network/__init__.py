"""A network as a graph, its two evaluators, and their rounding."""
