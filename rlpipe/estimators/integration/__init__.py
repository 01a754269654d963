"""One subject's integral over its effects, for many subjects at once."""
