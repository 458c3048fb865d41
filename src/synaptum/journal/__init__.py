"""A run as an append-only list of records, and the pure fold that gives its state."""
