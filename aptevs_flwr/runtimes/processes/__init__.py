"""Every tier as a process of its own, over TLS: runtime=processes, and the roles of docker/."""
