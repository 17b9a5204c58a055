"""Arrays on devices: one, or many at once."""
