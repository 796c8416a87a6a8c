"""The soak: the real daemon, engines and MariaDB under random jobs and real faults. `make soak` runs it."""
