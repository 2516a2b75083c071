"""Schedulers, which pick (M, N), and the policies beneath them."""
