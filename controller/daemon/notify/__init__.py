"""What the daemon tells people unasked: alerts, and reports by mail."""
