"""OpenAI's Chat Completions protocol, and the many servers that imitate it."""
