"""Cells as arrays: their edges, their repair, and the cell of a point."""
