"""SkelEx: activation regions, linear regions and lines."""
