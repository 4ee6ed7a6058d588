"""Frames with their ground truth, for training and evaluation alike."""
