"""Frozen data and errors, shared by every other layer. Nothing here imports from above."""
