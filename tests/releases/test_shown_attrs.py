from oprun.core.errors import InputError

from .support import Fake, check, pool


def test_a_refusal_shows_that_onednn_was_asked_for():
    def refuse(call, fill):
        raise InputError("could not create a primitive descriptor")

    result = check(Fake(refuse, "3.3.1"), pool([1, 2], "max", 2, use_mkldnn=True))
    assert (result.status, result.attrs["use_mkldnn"]) == ("error", True)
    assert "use_mkldnn" not in check(Fake(refuse), pool([1, 2], "max", 2)).attrs
