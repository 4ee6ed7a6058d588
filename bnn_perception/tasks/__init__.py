"""Segmentation and steering: the head of each, and how its samples are reduced."""
