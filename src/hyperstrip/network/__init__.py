"""A network as a graph; its values in batches, along a walk and over a tile; and their rounding."""
