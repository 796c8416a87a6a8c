"""Decides which nodes sleep and wake, and leads each through its transitions. No I/O."""
