"""SkelEx and BoundEx. Start with reference.py, which is the paper's own algorithm."""
