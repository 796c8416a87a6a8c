"""Runs a command, here or over SSH, and always with a deadline."""
