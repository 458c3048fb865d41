"""The replay kit: the agent of today, given the answers and results of a recorded run."""
