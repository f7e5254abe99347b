"""What reaches a parent from its child process: messages, notices, errors and death."""

import errno
import os
import time
from contextlib import closing

import pytest

from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.notices import Notice, collect_warnings, listening, notify, warn
from slm_lab.process.child import Child, ChildDied, close_all, errors_to_parent, receive_all, receive_any


def serving(name="a child"):
    """Returns a child that calls each function that it is sent, and answers with the result."""

    def serve(connection):
        while True:
            function = connection.recv()
            with errors_to_parent(connection):
                connection.send(function())

    return Child(name, serve)


def raising(error):
    return lambda *_: exec(compile("raise error", "user.py", "exec"), {"error": error})


@pytest.fixture
def pair():
    children = [serving("first"), serving("second")]
    yield children
    close_all(children)


def test_warnings_are_collected_once_each_and_plain_notices_pass_on():
    heard = []
    with listening(heard.append), collect_warnings() as warnings:
        warn("shape of", "one\x1b", "image")
        warn("shape of", "two", "image")
        notify("plain")
    assert [(warning.key, str(warning)) for warning in warnings] == [("shape of image", "Warning: one\\u001b")]
    assert heard == [Notice("plain")]


def test_notices_are_told_in_the_parent_and_are_no_messages(pair):
    heard = []
    pair[0].send(lambda: warn("kind", "text") or 1)
    pair[0].send(lambda: notify("plain") or 2)
    with listening(heard.append):
        assert pair[0].receive() == 1
        assert receive_any(pair) == (pair[0], 2)
    assert heard == [Notice("text", "kind"), Notice("plain")]
    assert receive_any(pair, timeout=0) is None


def test_an_error_arrives_with_its_class_its_traceback_and_its_cause(pair):
    child = pair[0]
    child.send(raising(SpecError("env.name", "is wrong")))
    with pytest.raises(SpecError, match="is wrong") as refusal:
        child.receive()
    assert (refusal.value.path, refusal.value.child_name) == ("env.name", "first")
    for error, from_machine in [(EOFError("x"), False), (MemoryError(), True), (OSError(errno.ENOSPC, "full"), True)]:
        child.send(raising(error))
        with pytest.raises(RunError, match=rf"{type(error).__name__}: .*\(user.py, line 1\)") as failure:
            child.receive()
        assert failure.value.from_machine == from_machine
        assert '"user.py", line 1' in failure.value.user_traceback


def test_a_death_is_told_from_that_of_a_grandchild():
    with closing(Child("a child", lambda _: os._exit(3))) as child, pytest.raises(ChildDied, match="status 3"):
        child.receive()
    with closing(Child("a child", raising(ChildDied("gone")))) as child, pytest.raises(RunError) as failure:
        child.receive()
    assert (type(failure.value), failure.value.from_machine) == (RunError, True)


def test_children_stay_in_step_after_an_error(pair):
    pair[0].send(raising(ValueError("bad")))
    pair[1].send(lambda: "stale")
    with pytest.raises(RunError, match="bad"):
        receive_all(pair)
    for child in pair:
        child.send(lambda: "fresh")
    assert receive_all(pair) == ["fresh", "fresh"]


def test_ready_children_are_taken_in_turn():
    children = [Child(name, lambda connection: connection.send(1) or connection.send(2)) for name in "ab"]
    while any(child.process.poll() is None for child in children):
        time.sleep(0.05)
    received = [receive_any(children) for _ in range(4)]
    close_all(children)
    assert [message for _, message in received] == [1, 1, 2, 2]
