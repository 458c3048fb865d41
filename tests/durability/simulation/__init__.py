"""A seeded simulation of conversations in which everything goes wrong.

`world` has the faults and a ledger that the runtime knows nothing of, `agents` the tools and the
model, `people` all that is done to a run from outside, `episode` the loop, and `audit` the checks
that are made at the end. A seed fixes the choices. Timing may still differ, so a failure comes
with the log of what happened.
"""
