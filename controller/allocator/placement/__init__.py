"""Which nodes the waiting jobs need."""
