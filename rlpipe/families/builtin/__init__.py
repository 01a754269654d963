"""The catalogue. Every family that a module here defines is found, and needs no entry in a list."""
