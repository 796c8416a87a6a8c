"""The `gridnap` command: arguments and printing, in a file for each command."""
