"""Datasets, shards, models and local training."""
