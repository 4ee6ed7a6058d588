"""The trunk, the heads, the novelty reference and the bundle that stores them."""
