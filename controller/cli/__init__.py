"""The `gridnap` command: arguments, terminal output, and the wiring of the parts."""
