"""What must outlive the daemon, in one local SQLite file."""
