"""How many idle nodes stay on, and for how long."""
