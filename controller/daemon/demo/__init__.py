"""The real daemon on a simulated cluster, with a past, sample work and faults."""
