"""OpenAI's Responses protocol, used without its server-side state."""
