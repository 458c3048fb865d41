"""The store contract: the rules of `Checkpointer`, as checks on any implementation."""
