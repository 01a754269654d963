"""A task and its factors, made into a table of trials and their payoffs."""
