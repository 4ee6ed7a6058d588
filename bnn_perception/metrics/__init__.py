"""Scores that are streamed and merged. A frame becomes an accumulator, and a sum of accumulators becomes scores."""
