"""The adaptive policy. No I/O, and no clock of its own."""
