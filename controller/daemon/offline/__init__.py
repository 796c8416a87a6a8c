"""All that acts while no daemon runs."""
