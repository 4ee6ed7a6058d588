"""Fitting and calibrating bundles."""
