"""What each node draws: estimated, measured and learned."""
