"""Turns what an earlier format stored into today's form. No other code knows of those formats."""
