import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from socklab.errors import HostError
from socklab.hosts.frames import MARKER, MAX_BLOB, MAX_HEAD, Frame, encode, read_frames

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
heads = st.dictionaries(st.text(), st.text() | st.integers(), max_size=3).map(lambda d: d | {"type": "t"})


def frames_of(data, piece=1 << 20):
    pieces = (data[start : start + piece] for start in range(0, len(data), piece))
    return list(read_frames(lambda: next(pieces, b"")))


@quick
@given(st.binary(), st.lists(st.builds(Frame, heads, st.binary()), max_size=3), st.integers(1, 40))
def test_frames_survive_any_noise_and_any_split(noise, frames, piece):
    data = (
        noise.replace(b"socklab", b"") + MARKER[:-1] + MARKER + b"".join(encode(*frame) for frame in frames)
    )
    assert frames_of(data, piece) == frames


@quick
@given(st.binary(max_size=60), st.integers(0, 30), st.integers(0, 30))
def test_rubbish_is_a_host_error_and_nothing_else(data, head, blob):
    with contextlib.suppress(HostError):
        for frame in frames_of(MARKER + struct.pack("<II", head, blob) + data):
            assert isinstance(frame.head["type"], str)


@pytest.mark.parametrize("lengths", [(MAX_HEAD + 1, 0), (2, MAX_BLOB + 1), (2**32 - 1, 2**32 - 1)])
def test_an_oversize_frame_is_refused_before_it_is_read(lengths):
    pieces = iter([MARKER + struct.pack("<II", *lengths)])
    with pytest.raises(HostError, match="exceeds the limits"):
        next(read_frames(pieces.__next__))


@pytest.mark.parametrize(
    "head", [b"[]", b'{"type":1}', b"\xff", b"[" * 100_000, b'{"type":"t","n":' + b"9" * 9999 + b"}"], ids=len
)
def test_a_head_that_is_no_typed_object_is_refused(head):
    with pytest.raises(HostError, match="no JSON object"):
        frames_of(MARKER + struct.pack("<II", len(head), 0) + head)


def test_a_cut_frame_is_no_clean_end():
    with pytest.raises(HostError, match="inside a frame"):
        frames_of(MARKER + encode({"type": "result"}, b"samples")[:-1])


def test_endless_noise_is_given_up_on():
    with pytest.raises(HostError, match="quieten the login shell"):
        next(read_frames(lambda: bytes(1 << 20)))
