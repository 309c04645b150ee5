"""A small network with the same decision."""
