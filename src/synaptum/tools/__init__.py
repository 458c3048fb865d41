"""From Python functions to tools: their schemas, their arguments and their results."""
