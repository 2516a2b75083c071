"""Vehicle traces: readers for the common formats, and traffic that replays them."""
