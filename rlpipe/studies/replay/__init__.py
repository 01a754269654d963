"""Whether a fitted model behaves as the subjects did."""
