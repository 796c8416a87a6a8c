"""Circuits, power caps, heat and batteries: what may wake, and what must go."""
