"""A node's whole life. Read `states.py` and `moves.py` first; `advance.py` names the handler of each state."""
