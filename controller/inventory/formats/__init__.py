"""One reader for each kind of inventory file."""
