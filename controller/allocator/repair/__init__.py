"""Nodes that have failed, and what is done for them."""
