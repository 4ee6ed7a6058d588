"""Running a model: the predictor, the runtimes that it runs on, and the frame loop."""
