"""What a kilowatt-hour costs and emits at each time."""
