"""A stored run as HTML: what each turn cost, and a timeline of steps that open.

It needs no script, font or other file. Stored text is only ever text in it.
"""

from synaptum.reports.html.view import fragment, page, stylesheet

__all__ = ["fragment", "page", "stylesheet"]
