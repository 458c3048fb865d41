"""The crash kit: a clean run, and then one for every place to crash and every way to go wrong."""
