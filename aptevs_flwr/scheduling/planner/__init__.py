"""A scheduler that computes what rounds cost, and learns only how they help."""
