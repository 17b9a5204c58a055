"""How reduce is laid out on a device: the arithmetic, the loops, and the launches."""
