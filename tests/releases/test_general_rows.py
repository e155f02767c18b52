"""G1 and G2 follow from what a release declares, so here the declarations are changed."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.rule import Signature
from oprun.devices import open_device

from .support import outcome

OLD, NEW = open_device("ref@2.6.2"), open_device("ref@3.3.1")
X = np.arange(16, dtype=np.float32).reshape(1, 4, 1, 4)


def maxout(old, **attrs):
    """A call of an op of which 2.6.2 declares `old`."""
    plain = catalog.signature("maxout")
    declared = plain.declared | {"2.6.2": plain.declared["2.6.2"]._replace(**old)}
    signature = Signature(plain.rule, plain.kernel, declared, declared)
    return Call("maxout", {"X": X}, {"groups": 2, **attrs}, signature)


def test_what_is_left_out_has_the_release_s_own_default():
    old = {"defaults": {"axis": 3}}
    assert OLD.run(maxout(old))["Out"].shape == (1, 4, 1, 2)
    assert outcome(OLD, maxout(old)) == ("mismatch", ["G1"])
    assert outcome(NEW, maxout(old)) == outcome(OLD, maxout(old, axis=1)) == ("pass", [])


def test_a_release_with_no_default_refuses():
    call = maxout({"defaults": {}})
    with pytest.raises(InputError, match="cannot do without `axis`"):
        OLD.run(call)
    assert outcome(OLD, call) == ("error", ["G1"])


def test_an_attribute_that_a_release_does_not_declare_is_passed_over():
    old = {"attrs": {"groups": "int"}, "defaults": {}}
    assert OLD.run(maxout(old, axis=3))["Out"].shape == (1, 2, 1, 4)
    assert outcome(OLD, maxout(old, axis=3)) == ("mismatch", ["G2"])
    assert outcome(NEW, maxout(old, axis=3)) == outcome(OLD, maxout(old, axis=1)) == ("pass", [])
