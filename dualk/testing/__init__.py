"""Tools that test an op, dualk's or your own, against its reference."""
