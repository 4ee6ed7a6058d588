"""Distributions over the weights of a head. Each one draws a stack of ordinary networks."""
