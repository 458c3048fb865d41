"""The Axonium gateway: Chat Completions with OAuth2, idempotency keys and its own errors."""
