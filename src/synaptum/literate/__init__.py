"""Turn example scripts into pages that show what they really print.

`to_markdown` makes one page and needs no site generator. `synaptum.literate.site.publish` puts
them all in a MkDocs site, and `synaptum.literate.drift.drift_tests` keeps them true.
"""

from synaptum.literate.errors import ExampleError
from synaptum.literate.page import to_markdown
from synaptum.literate.program import run_program

__all__ = ["ExampleError", "run_program", "to_markdown"]
