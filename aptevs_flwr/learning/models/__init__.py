"""The built-in networks, and the named arrays of any model."""
