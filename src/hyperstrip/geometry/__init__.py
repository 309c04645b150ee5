"""Exact linear regions and decision polygons of piecewise-linear networks."""
