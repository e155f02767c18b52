import json
import socket
import struct
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oprun.core.tensors import ALL_DTYPES
from oprun.sampling import Draw
from oprun.workers import wire


def carried(pieces):
    near, far = socket.socketpair()
    with near, far:
        sender = threading.Thread(target=lambda: (wire.send(near, pieces), near.close()))
        sender.start()
        try:
            return wire.receive(far)
        finally:
            sender.join()


@given(seed=st.integers(0, 2**32), dtype=st.sampled_from(ALL_DTYPES), rank=st.integers(0, 4))
def test_arrays_arrive_bit_for_bit_wherever_they_are(seed, dtype, rank):
    draw = Draw(seed)
    first, second = (draw.values(draw.shape(rank), dtype) for _ in range(2))
    message = carried(wire.encode({"a": [1, first], "b": {"c": second.T}, "p": float("inf")}))
    assert message["p"] == float("inf")
    for sent, arrived in ((first, message["a"][1]), (second.T, message["b"]["c"])):
        assert (arrived.shape, arrived.dtype) == (sent.shape, sent.dtype)
        assert arrived.tobytes() == sent.tobytes()


def test_other_byte_orders_arrive_as_their_values():
    arrived = carried(wire.encode(np.array([1, 2], ">i4")))
    assert arrived.dtype.isnative
    assert arrived.tolist() == [1, 2]


@pytest.mark.parametrize("value", [np.array([print]), np.array(["text"]), {1, 2}])
def test_only_json_and_numbers_are_sent(value):
    with pytest.raises(TypeError):
        wire.encode(value)


def test_object_pointers_are_never_read():
    text = json.dumps({"\0array": ["object", [1]]}).encode()
    with pytest.raises(TypeError):
        carried([struct.pack("<Q", len(text)) + text + b"\1" * 8])


def test_a_cut_message_is_not_a_result():
    header, data = wire.encode(np.ones(4))
    with pytest.raises(EOFError):
        carried([header, data[:-1]])
