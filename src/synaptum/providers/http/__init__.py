"""The transport that every protocol shares. httpx is imported by the first call, not before."""
