"""Slurm, through its own power saving."""
