"""Fits, replay and recovery, as tidy tables."""
