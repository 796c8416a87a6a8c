"""Job logs, their replay, and the simulated cluster of the demo."""
