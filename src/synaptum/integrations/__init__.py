"""Synaptum among other systems. Each module here needs the extra that has its name."""
