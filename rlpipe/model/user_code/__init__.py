"""What makes a model of the user's own safe to run: guards while it is traced, and an audit on the data."""
