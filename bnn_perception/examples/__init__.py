"""Worked examples of `Network`. Their weights are random until you train them."""
