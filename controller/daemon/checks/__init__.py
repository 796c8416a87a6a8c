"""What `gridnap check` tests. A daemon that starts logs the same findings."""
