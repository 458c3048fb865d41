"""See the run: the journals that an example wrote, drawn on its page."""
