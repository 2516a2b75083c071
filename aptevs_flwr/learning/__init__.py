"""What is learned and how: data, models, engines, transforms and evaluation."""
