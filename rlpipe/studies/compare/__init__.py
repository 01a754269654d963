"""Which of several fitted models the data favour."""
