"""Local training. `choice.py` picks one engine for a run."""
