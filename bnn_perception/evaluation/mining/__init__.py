"""`bnn mine`: the frames of many recordings that are most worth labelling."""
