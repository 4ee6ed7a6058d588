"""Noticing what is out of distribution: novelty, its calibration and the alarm."""
