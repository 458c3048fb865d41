"""What a run's context cost and why, and what it would have cost otherwise."""
