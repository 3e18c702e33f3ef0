"""Killing a process in the middle of a call, and telling whether a value survived whole."""

import itertools
import os
import signal
import sys

import numpy as np


def stamped(number, size):
    return np.arange(number, number + size, dtype=np.int32)


def assert_whole(value):
    assert value is not None and np.array_equal(value, stamped(value[0], len(value)))


def kill_along(children, prepare, act, check, files, stride=1):
    """Kills a child at each ``stride``-th line of ``files`` that ``act(prepare())`` reaches, and each time checks.

    Returns how many were killed.
    """

    def victim(subject, count):
        seen = set()

        def trace(frame, event, _):
            if not frame.f_code.co_filename.endswith(files):
                return None
            seen.add((frame.f_code, frame.f_lineno))
            if len(seen) > count:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace

        sys.settrace(trace)
        act(subject)

    for killed, count in enumerate(itertools.count(0, stride)):
        subject = prepare()
        child = children.start(victim, subject, count)
        child.join(30)
        finished = child.exitcode == 0
        children.wait(0 if finished else -signal.SIGKILL)
        check(subject)
        if finished:
            return killed
