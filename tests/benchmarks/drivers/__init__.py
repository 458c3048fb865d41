"""The workload on each runtime.

A driver's `start(work)` is an async context manager that gives `run(run_id, task)`, which returns
the answer. With `None` for the task, it resumes a run whose process died.
"""
