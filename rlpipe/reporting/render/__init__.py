"""The blocks that a report is made of, and how each medium draws them."""
