"""A model's fit to the data."""
