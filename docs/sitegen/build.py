"""The generated parts of the site, in the order that they are made."""

from __future__ import annotations

from pathlib import Path

from sitegen import address, home, llms, wheel
from sitegen.drawing import drawings
from sitegen.how_to_run import how_to_run
from sitegen.playground.panel import playground
from sitegen.reference import Reference
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.site import publish


def generate(project: Path) -> None:
    catalogue = Catalogue.at(project / "examples")
    cache = project / ".cache" / "site"
    reference = Reference(project / "src")
    ours = wheel.publish(project, cache)
    additions = [
        how_to_run(ours, catalogue),
        playground(ours, catalogue, cache),
        drawings(catalogue),
    ]
    examples = publish(catalogue.root.name, additions=[*additions, reference.links(catalogue)])
    reference.write(examples)
    home.write(cache / "home")
    address.write()
    llms.write(examples, reference.modules, ours)
