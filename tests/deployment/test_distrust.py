"""A board's answers are checked. Here the board is the other end of a socket pair."""

import socket
import struct

import numpy as np
import pytest
from dpuflow_remote.agent.arrays import pack_arrays, unpack_arrays
from dpuflow_remote.agent.store import LISTING_FILE, package_files
from dpuflow_remote.agent.wire import pack
from dpuflow_remote.plan import load_plan
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from dpuflow.deployment import BoardFault, messages
from dpuflow.deployment.agent import Agent
from dpuflow.deployment.session import Session
from dpuflow.progress import silent
from tests.virtual_board.machine import write


@pytest.fixture
def hearing():
    ours, theirs = socket.socketpair()

    def session(answer=b""):
        theirs.sendall(answer)
        theirs.shutdown(socket.SHUT_WR)
        return Session(Agent(ours, "lab", 5, lambda: None), None, silent, None)

    with ours, theirs:
        yield session


@pytest.mark.parametrize(
    "answer",
    [
        b"Segmentation fault\n",
        struct.pack("<II", 2, 1 << 31) + b"{}",
        struct.pack("<II", 50_000, 0) + b"[" * 50_000,
        pack({"kind": "__class__"}),
        pack({"kind": "done"}),
        pack({"kind": "finished", "memory_mb": float("nan")}),
    ],
    ids=range(6),
)
def test_what_is_no_answer_is_a_fault(hearing, answer):
    with pytest.raises(BoardFault, match="makes no sense"):
        hearing(answer).agent.expect(messages.Finished)


def test_a_board_gets_only_the_files_that_were_offered(hearing, tmp_path):
    write(tmp_path, {"private": "text"})
    session = hearing(pack({"kind": "wanted", "names": [str(tmp_path / "private")], "folder": "x"}))
    with pytest.raises(BoardFault, match="not offered"):
        session.upload("images", "x", {"a": b"1"}, is_package=False)


def test_its_words_cannot_drive_the_terminal(hearing):
    with pytest.raises(BoardFault) as fault:
        hearing(pack({"kind": "died", "status": 1, "log": "\x1b]0;title\x07\x9b" * 999})).agent.expect()
    assert str(fault.value).replace("\n", "").isprintable()
    assert len(str(fault.value)) < 5000


@pytest.mark.parametrize(
    "change",
    [
        {"labels": np.array([-1])},
        {"labels": np.array([99])},
        {"labels": np.array([0.5])},
        {"scores": np.array([np.nan])},
        {"boxes": np.zeros((2, 4))},
        {"boxes": np.full((1, 4), np.inf)},
        {"outputs/../../file": np.zeros(1)},
        {"seconds": np.zeros(1)},
        {"poses": np.zeros(7)},
        {"poses": np.zeros((1, 3, 4))},
        {"scores": np.ones(1, bool)},
    ],
)
def test_a_prediction_must_fit_the_model(hearing, on_cpu, change):
    sound = {"boxes": np.zeros((1, 4)), "scores": np.ones(1), "labels": np.array([0])}
    session, plan = hearing(), load_plan(on_cpu)
    assert session.prediction(plan, sound, {}).labels == [0]
    with pytest.raises(BoardFault):
        session.prediction(plan, sound | change, {})


@given(
    st.dictionaries(
        st.text("a/é"), npst.arrays(st.sampled_from(["i1", "<f4", "<i8"]), npst.array_shapes(min_side=0))
    )
)
def test_arrays_cross_the_link_unchanged(arrays):
    np.testing.assert_equal(unpack_arrays(*pack_arrays(arrays)), arrays)


@pytest.mark.parametrize("layout", [("a", "|O8", (1,)), ("a", "<f4", (1 << 30,) * 4), ("a", "<f4", (1,))])
def test_a_layout_must_describe_its_payload(layout):
    with pytest.raises(ValueError, match="array"):
        unpack_arrays([layout], bytes(8))


def test_a_listing_cannot_claim_files_outside_its_folder(tmp_path):
    write(tmp_path, {LISTING_FILE: '{"format": "dpuflow-package", "files": ["../a", "/b", "c/d"]}'})
    assert package_files(tmp_path) == {LISTING_FILE, "c/d"}
