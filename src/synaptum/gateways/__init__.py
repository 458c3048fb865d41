"""The way out of a run: every model call and every tool call goes through its gateway."""
