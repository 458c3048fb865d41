"""Runs in the background: submitting them, working on them and following them."""
