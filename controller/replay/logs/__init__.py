"""Reads the job histories that engines and archives keep."""
