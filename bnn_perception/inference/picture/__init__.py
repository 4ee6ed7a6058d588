"""Faults of the camera that show in its pictures, whatever the model says about them."""
