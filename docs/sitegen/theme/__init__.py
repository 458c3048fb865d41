"""What the site changes in Material for MkDocs: two hooks, and templates."""
