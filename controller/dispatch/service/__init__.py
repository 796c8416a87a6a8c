"""Runs the board of submitted work: its thread, its records, its errands, and who may ask what of it."""
