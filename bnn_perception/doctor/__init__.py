"""`bnn doctor`: whether this machine can run the node. It starts even if the libraries are broken."""
