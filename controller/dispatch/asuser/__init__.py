"""All that is done as a user: submitting, reading the spool and logs, staging."""
