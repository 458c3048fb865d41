from textwrap import dedent

import pytest

from synaptum.literate.catalogue import Catalogue
from synaptum.literate.run import run


@pytest.fixture
def observe(tmp_path):
    """Run a program as the site runs an example, under one observer."""

    def observed(observer, program):
        (tmp_path / "example.py").write_text(dedent(program), encoding="utf-8")
        return run(Catalogue.at(tmp_path), "example.py", [observer] if observer else [])

    return observed
