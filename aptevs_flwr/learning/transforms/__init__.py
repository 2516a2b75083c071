"""What happens to a model on a vehicle, before and after it trains."""
