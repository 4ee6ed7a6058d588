"""The `sim` bundle drives MetaDrive through the fusion and planning of `bnn_perception.decision`."""
