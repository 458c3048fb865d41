from sitegen.usage import dotted_names


def test_names_are_found_however_they_were_imported():
    source = """
import lib.stores
import lib.testing as t
from lib import Agent as A, control

def main(other):
    from lib.policies import budget
    control.approve(lib.stores.Batch, t.says, other.control.deny, "control.cancel")
"""
    assert dotted_names(source) == {
        *("lib", "lib.Agent", "lib.policies.budget"),
        *("lib.control", "lib.control.approve"),
        *("lib.stores", "lib.stores.Batch"),
        *("lib.testing", "lib.testing.says"),
    }
