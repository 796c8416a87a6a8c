"""Small drivers that switch a node and read its state. Policy stays outside."""
