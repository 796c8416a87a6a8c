"""The energy history, in SQLite or MySQL."""
