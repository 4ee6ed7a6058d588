"""Offline runs over recorded drives, with their tables and recordings."""
