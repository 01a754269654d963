"""`mle` and `map`: each subject fitted alone."""
