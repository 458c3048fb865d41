"""The loop: `decide` picks an action, the driver has it done and journaled, the fold applies it."""
