"""One adapter for each batch engine, behind one protocol."""
