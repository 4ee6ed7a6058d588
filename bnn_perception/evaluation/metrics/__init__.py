"""Scores that are streamed and merged. Each family turns a frame into a tally, and a sum of tallies into scores."""
