"""Optimisers, rules of integration and tensor helpers. They know nothing of models."""
