"""Measuring a model: its scores against ground truth, and its speed."""
