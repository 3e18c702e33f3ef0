"""Nothing leaks and nothing hangs."""

import gc
import os
import threading

import pytest

import arraykit as ak
from tests.pipelines import take, training
from tests.processes import run_python


def test_dropped_pipelines_leave_nothing(device, photos):
    def held():
        pools = [ak.default_pool(name) for name in (["cpu"] if device == "cpu" else ["cpu", "pinned", "cuda"])]
        return threading.active_count(), len(os.listdir("/dev/fd")), [pool.used_bytes() for pool in pools]

    take(training(device, photos), 1)
    gc.collect()
    before = held()
    gc.disable()  # so that a cycle would show
    try:
        for index in range(200 if device == "cpu" else 30):
            take(training(device, photos), index % 3 + 1)
        assert held() == before
    finally:
        gc.enable()


def test_exit_with_a_full_queue_is_quiet(device, photos):
    run_python(
        f"""
        from tests.pipelines import training
        pipe = training({device!r}, {str(photos)!r}, 64, prefetch_queue_depth=8, num_threads=4)
        batch = next(iter(pipe))
        """
    )


def test_ctrl_c_stops_a_wait_and_loses_no_batch(photos):
    run_python(
        f"""
        import os, signal, threading
        from arraykit.tasks import TaskList
        from tests.pipelines import assert_same_batches, training
        expected = list(training("cpu", {str(photos)!r}))
        go_on, run = threading.Event(), TaskList.run
        TaskList.run = lambda tasks: go_on.wait() and run(tasks)
        pipe = training("cpu", {str(photos)!r}).build()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            pipe.run()
        except KeyboardInterrupt:
            go_on.set()
        assert go_on.is_set()
        assert_same_batches(list(pipe), expected)
        """
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_the_parents_pipeline_and_its_own(photos):
    run_python(
        f"""
        import os, sys, warnings
        from tests.pipelines import assert_same_batches, take, training
        warnings.simplefilter("ignore", DeprecationWarning)
        expected, pipe = take(training("cpu", {str(photos)!r}), 12), training("cpu", {str(photos)!r})
        for taken in range(1, 8):
            take(pipe, 1)
            if not (child := os.fork()):
                assert_same_batches(take(pipe, 2), expected[taken : taken + 2])
                assert_same_batches(take(training("cpu", {str(photos)!r}), 2), expected[:2])
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        """
    )
