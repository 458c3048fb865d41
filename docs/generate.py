"""MkDocs runs this on every build, to add the pages that nobody writes by hand."""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
if str(DOCS) not in sys.path:  # `mkdocs serve` runs this again and again in one process.
    sys.path.append(str(DOCS))

from sitegen.build import generate  # noqa: E402

generate(DOCS.parent)
