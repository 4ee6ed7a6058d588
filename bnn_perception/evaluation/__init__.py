"""Replaying drives, and what is written about them."""
