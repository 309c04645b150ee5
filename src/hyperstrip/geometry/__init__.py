"""The fast SkelEx and BoundEx. The paper's own algorithm is in hyperstrip/reference.py."""
