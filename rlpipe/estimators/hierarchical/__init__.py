"""`hierarchical`: maximum marginal likelihood, with each subject's effects integrated out."""
