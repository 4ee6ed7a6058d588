"""What a model is, and its kinds: a trained bundle, an adopted network, or a live torch module."""
