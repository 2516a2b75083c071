"""A job as a value. A user's words become a `Request`, and the composer makes that `Settings`."""
