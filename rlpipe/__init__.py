"""Reinforcement-learning models for trial-by-trial choices."""
