"""gridnap. Every Python name in this package is internal; docs/architecture.md lists the public surface."""

__version__ = "0.1.0"
