import importlib
import sys

import pytest

from synaptum import ConfigurationError


@pytest.mark.parametrize(
    ("extra", "package"), [("mcp", "mcp"), ("a2a", "a2a"), ("otel", "opentelemetry")]
)
def test_a_missing_extra_says_what_to_install(extra, package, monkeypatch):
    ours = f"synaptum.integrations.{extra}"
    for name in list(sys.modules):
        if name.startswith((ours, f"{package}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigurationError, match=rf'pip install "path/to/synaptum\[{extra}\]"'):
        importlib.import_module(ours)


@pytest.mark.parametrize(("module", "package"), [("site", "click"), ("drift", "pytest")])
def test_the_page_generator_names_its_extra(module, package, monkeypatch):
    monkeypatch.delitem(sys.modules, f"synaptum.literate.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match="`site` extra"):
        importlib.import_module(f"synaptum.literate.{module}")
