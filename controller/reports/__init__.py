"""Energy, money, carbon and delay over a period, in each format."""
