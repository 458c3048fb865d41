"""MkDocs runs this on every build, to add the pages that nobody writes by hand."""

from synaptum.literate.site import publish

publish("examples")
