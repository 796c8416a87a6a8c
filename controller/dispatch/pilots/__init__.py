"""Pilot jobs: the agent on the node, and the listener that it pulls commands from."""
