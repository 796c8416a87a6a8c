"""The simulated cluster, and work for it."""
