"""What a model is, and its kinds: a trained bundle, or a live torch module."""
