"""The sampled heads on the backbone, and how their samples are reduced."""
