"""Runs within runs. A child's id is its parent's, then a slash and the step that started it."""

from __future__ import annotations

import re

_CHILD = re.compile(r"(?:/\d{6,}-delegate)+\Z")


def child_id(run_id: str, step_id: str) -> str:
    return f"{run_id}/{step_id}"


def root_id(run_id: str) -> str:
    """The id of the top-level run that `run_id` belongs to, which may be that same id."""
    return _CHILD.sub("", run_id) if run_id.endswith("-delegate") else run_id


def is_within(run_id: str, ancestor_id: str) -> bool:
    """Whether a run of some tree is this one of the same tree, or descends from it."""
    return run_id == ancestor_id or run_id.startswith(ancestor_id + "/")
