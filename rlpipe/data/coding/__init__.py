"""From a table to the trials of one model."""
