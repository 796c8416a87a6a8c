"""What to do next with submitted work. No I/O."""
