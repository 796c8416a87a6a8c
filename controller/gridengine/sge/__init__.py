"""Grid Engine: SGE 6, Son of Grid Engine and Univa."""
