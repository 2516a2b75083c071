"""Every tier as its own process, over TLS."""
