"""`gridnap patch`: a client of the daemon that takes nodes through a maintenance, a shell line and a reboot."""
