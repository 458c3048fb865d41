"""Edit and run in the page. `browser/` holds what the reader's browser runs."""
