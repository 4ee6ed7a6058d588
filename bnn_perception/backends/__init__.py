"""Ways to compute every measure of a batch of frames from a model."""
