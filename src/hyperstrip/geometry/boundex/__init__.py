"""BoundEx: the polygons on which each class wins, and the nearest change of class."""
