"""What inference is given, and what is said of a frame, whichever task and runtime say it."""
