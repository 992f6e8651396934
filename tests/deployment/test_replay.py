"""A real session's answers are played back with one value changed. None may end in a traceback."""

import copy
import json
import socket
from contextlib import suppress

import pytest
from dpuflow_remote.agent import wire
from hypothesis import given, settings
from hypothesis import strategies as st

from dpuflow import DpuflowError, Incomplete, bench
from dpuflow.deployment import agent, launch
from dpuflow.deployment.session import Session
from tests.virtual_board import sysfs
from tests.virtual_board.machine import write

ODD = [None, True, -1, 0, 1e-300, 2**31 - 1, 2**70, 1.7e308, "", "\ud800", "../x", "|b1", [], [[]], {}]


def places(value, above=()):
    """Of a list, only the first items and the last."""
    if isinstance(value, dict | list):
        for key in (
            value if isinstance(value, dict) else sorted({*range(len(value))[:3], *range(len(value))[-1:]})
        ):
            yield (*above, key)
            yield from places(value[key], (*above, key))


class Recorded:
    """A link that says what it was given, and listens to nothing."""

    def __init__(self, answers):
        self._rest = b"".join(wire.pack(*answer) for answer in answers)

    def recv(self, size):
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

    def sendall(self, data):
        pass

    def shutdown(self, how):
        assert how == socket.SHUT_WR


def test_a_changed_answer_gives_a_result_or_a_message(on_cpu, labels, tmp_path, monkeypatch):
    answers = []

    def receive(read):
        answers.append(wire.receive(read))
        return answers[-1]

    write(tmp_path / "system", sysfs.zcu104())
    monkeypatch.setenv("DPUFLOW_SYSTEM_ROOT", str(tmp_path / "system"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(agent, "receive", receive)
        first = bench(on_cpu, "local", labels.parent, labels)
    answers = [own for own in answers if own[0]["kind"] not in ("ping", "wanted", "done")]
    monkeypatch.setattr(Session, "install", lambda *_: "package")

    def replayed(said):
        monkeypatch.setattr(launch, "start_here", lambda *_: Recorded(said))
        return bench(on_cpu, "local", labels.parent, labels)

    assert replayed(answers).runs == first.runs
    everywhere = [(k, 0, *place) for k, (message, _) in enumerate(answers) for place in places(message)]

    @settings(max_examples=150)
    @given(st.sampled_from(everywhere), st.sampled_from(ODD))
    def survives(place, value):
        said = holder = copy.deepcopy(answers)
        for key in place[:-1]:
            holder = holder[key]
        holder[place[-1]] = value
        with suppress(DpuflowError):
            try:
                result = replayed(said)
            except Incomplete as stop:
                result = stop.result
            assert json.dumps(result.model_dump(mode="json"), allow_nan=False)

    survives()
