"""From a frame to a `Prediction`, on the CPU or on CUDA."""
