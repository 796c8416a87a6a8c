"""What `init` learns of the nodes, and the settings that it writes."""
