"""A piecewise-linear model as a graph: how it is read, evaluated and rounded."""
