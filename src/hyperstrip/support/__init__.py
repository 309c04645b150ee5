"""Plumbing that the rest shares."""
