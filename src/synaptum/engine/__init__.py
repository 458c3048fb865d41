"""The loop: `decide` picks an action, a performer does and journals it, the fold applies it."""
