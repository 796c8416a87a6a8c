"""Runs the work queue: its thread, its stored records, its intake, and its calls to the engines."""
