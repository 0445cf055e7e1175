"""A local broker, and the demo that runs on it."""
