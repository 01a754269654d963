"""Whether fits get back the truth that their data were simulated from."""
