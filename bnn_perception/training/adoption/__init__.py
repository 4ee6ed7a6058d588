"""`bnn adopt`: from a network that a team already has to a bundle."""
