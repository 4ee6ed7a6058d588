"""What all three nodes use."""
