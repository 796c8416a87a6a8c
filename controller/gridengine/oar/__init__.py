"""OAR 2.5, and OAR 3 as far as its source tells."""
