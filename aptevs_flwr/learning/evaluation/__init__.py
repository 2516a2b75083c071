"""Testing a model on held-out data."""
