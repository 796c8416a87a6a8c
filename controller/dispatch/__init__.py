"""The tree of work: pools, users, jobs and their tasks."""
