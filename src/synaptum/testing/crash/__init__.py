"""The crash kit: one run with no crash, and then one for every place where it could crash."""
