"""The real loop, executor, journal and adapters on a simulated cluster, under seeded faults. See docs/testing.md."""
