"""Large pads: the pool of threads, Python threads, fork and memory."""

import os
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import strategies

import anypad
from anypad.core.spec import MODES

pytestmark = pytest.mark.usefixtures("restore_threads")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux about the process")


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "widths"),
    [
        ((500_001,), (100_000, 7)),
        ((140_001, 3), ((1, 2), (0, 1))),
        ((7001, 7, 7), ((0, 0), (1, 1), (1, 1))),
        ((161, 55, 57), ((0, 0), (2, 1), (1, 3))),
        ((421, 403, 3), ((9, 8), (20, 7), (0, 0))),
        ((2, 300_000), ((1, 0), (0, 0))),
    ],
)
def test_any_thread_count_matches_numpy(shape, widths, mode):
    x = strategies.random_bits(shape, "u4")
    want = np.pad(x, widths, mode)
    for threads in (1, 2, 5):
        anypad.set_num_threads(threads)
        assert np.array_equal(anypad.pad(x, widths, mode, out=~want), want)


def test_calls_from_many_python_threads():
    anypad.set_num_threads(3)

    def work(seed):
        x = strategies.random_bits((60_000 if seed % 2 else 90, 5 + seed), "u4", seed)
        want = np.pad(x, 2, "reflect")
        return all(np.array_equal(anypad.pad(x, 2, "reflect"), want) for _ in range(15))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(24)))


def test_the_gil_is_released():
    x, started, seen = np.zeros(1 << 22), threading.Event(), []
    watcher = threading.Thread(target=lambda: seen.append(started.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the watcher can now run only while the GIL is given up
    try:
        watcher.start()
        out = np.empty(x.size + 2)
        started.set()
        assert any(anypad.pad(x, 1, out=out) is out and seen for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="the GIL is always on")
def test_the_kernel_does_not_turn_on_the_gil():
    assert run_python("import sys, anypad; print(sys._is_gil_enabled())") == ["False"]


@on_linux
def test_a_child_forked_in_the_middle_of_a_pad_has_its_own_threads():
    output = run_python("""
import os, threading, numpy as np, anypad
anypad.set_num_threads(3)
x = np.arange(1 << 19)
want = np.pad(x, 5, "wrap")
def keep_busy():
    while True:
        anypad.pad(x, 5, "wrap")
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(10):
    anypad.pad(x, 5, "wrap")
    if not (child := os.fork()):
        right = np.array_equal(anypad.pad(x, 5, "wrap"), want)
        os._exit(not right or len(os.listdir("/proc/self/task")) != 3)
    print(os.waitpid(child, 0)[1])
""")
    assert output == ["0"] * 10


@on_linux
def test_memory_beyond_the_result_is_under_a_mebibyte():
    (kibibytes,) = run_python("""
import numpy as np, anypad
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
anypad.set_num_threads(2)
x, out = np.ones(1 << 24, "u1"), np.ones(3 << 24, "u1")
before = peak()
for row in (2, 64, 1 << 24):
    for mode in ("constant", "reflect"):
        rows = x.reshape(-1, row)
        anypad.pad(rows, {1: row}, mode, out=out.reshape(len(rows), -1))
print(peak() - before)
""")
    assert int(kibibytes) < 1024


@on_linux
def test_the_default_is_the_cpus_that_the_process_may_use():
    output = run_python("""
import os, anypad
print(anypad.get_num_threads())
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(anypad.get_num_threads())
""")
    assert output == [str(len(os.sched_getaffinity(0))), "1"]


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (2**40, ValueError), (2.0, TypeError)]
)
def test_a_wrong_thread_count_changes_nothing(count, error):
    anypad.set_num_threads(np.int64(3))
    with pytest.raises(error, match="number of threads"):
        anypad.set_num_threads(count)
    assert anypad.get_num_threads() == 3
