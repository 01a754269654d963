"""`bayes`: the full posterior of the hierarchical model."""
