"""The generated parts of the site, in the order that they are made."""

from __future__ import annotations

from pathlib import Path

from sitegen import home, llms
from sitegen.drawing import drawings
from sitegen.playground.panel import playground
from sitegen.reference import Reference
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.site import publish


def generate(project: Path) -> None:
    catalogue = Catalogue.at(project / "examples")
    cache = project / ".cache" / "site"
    reference = Reference(project / "src")
    additions = [playground(project, catalogue, cache), drawings(catalogue)]
    examples = publish(catalogue.root.name, additions=[*additions, reference.links(catalogue)])
    reference.write(examples)
    home.write(cache / "home")
    llms.write(examples, reference.modules)
