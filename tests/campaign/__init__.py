"""The real `step`, journal and engine adapters on a simulated cluster, under seeded faults. See docs/testing.md."""
