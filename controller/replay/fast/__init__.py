"""A replay's daemon that switches whole blocks of nodes at once, by the rules in `allocator/policy/`."""
