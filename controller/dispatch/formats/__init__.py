"""From what users submit to a validated graph."""
