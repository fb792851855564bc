"""Requests overlap when they are slow, within the limits, and the verdict stays the same."""

import os
import resource
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

import kernelsum
from kernelsum.hashing import engine
from kernelsum.hashing.children import HashingChild
from kernelsum.hashing.small import SMALL_BYTES
from kernelsum.system import threads
from kernelsum.system.waiting import Overlap, WaitMeter
from tests.builders import found, listed_folder, put

FILES = {f"group{number % 100}/file{number}.bin": b"%d" % number for number in range(400)}
LARGE = {"group1/large.bin": bytes(SMALL_BYTES), "library.so": bytes(2 * SMALL_BYTES)}


class SlowDisk:
    """Makes each call on a path under one folder sleep, and counts the calls that are in flight."""

    def __init__(self, monkeypatch, folder):
        self.asked = Counter()
        self.most_in_flight = Counter()
        self._in_flight = 0
        self._lock = threading.Lock()
        for name in ("open", "stat", "scandir"):
            monkeypatch.setattr(os, name, self._slowed(name, getattr(os, name), str(folder)))

    def _slowed(self, name, call, folder):
        def slow_call(path, *arguments, **keywords):
            if str(path).startswith(folder):
                with self._lock:
                    self.asked[name, path] += 1
                    self._in_flight += 1
                    self.most_in_flight[name] = max(self.most_in_flight[name], self._in_flight)
                time.sleep(0.005)
                with self._lock:
                    self._in_flight -= 1
            return call(path, *arguments, **keywords)

        return slow_call


def test_slow_requests_overlap_and_find_what_fast_ones_do(tmp_path, monkeypatch):
    folder = put(listed_folder(tmp_path, FILES | LARGE), {"group7/file7.bin": "changed", "group9/new": "1"})
    (folder / "group3/file3.bin").unlink()
    (folder / "group5/broken").symlink_to("absent")
    fast = kernelsum.verify(folder)
    disk = SlowDisk(monkeypatch, folder)
    assert kernelsum.verify(folder) == fast and len(found(fast)) == 4
    assert disk.most_in_flight["scandir"] > 16 and disk.most_in_flight["open"] > 16


def test_a_small_file_costs_one_request(tmp_path, monkeypatch):
    disk = SlowDisk(monkeypatch, listed_folder(tmp_path, FILES))
    assert kernelsum.verify(tmp_path).ok
    of_files = {request: times for request, times in disk.asked.items() if str(request[1]).endswith(".bin")}
    assert of_files == {("open", f"{tmp_path}/{name}"): 1 for name in FILES}


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_is_never_exceeded(tmp_path, monkeypatch, jobs):
    disk = SlowDisk(monkeypatch, listed_folder(tmp_path, dict(list(FILES.items())[:60])))
    assert kernelsum.verify(tmp_path, jobs=jobs).ok
    assert max(disk.most_in_flight.values()) == jobs


@pytest.mark.parametrize(("jobs", "most_threads"), [(None, range(2, 33)), (2, [1])])
def test_a_child_takes_its_share_of_slow_requests(tmp_path, monkeypatch, jobs, most_threads):
    files = FILES | {f"more/{number}.bin": b"%d" % number for number in range(200)}
    folder = put(listed_folder(tmp_path, files), {"group7/file7.bin": "changed", "more/150.bin": "changed"})
    ask, thread_counts = HashingChild.ask, []

    def ask_slowly(child, prefix, paths, algorithms, use_lanes, thread_count=1):
        thread_counts.append(thread_count)
        time.sleep(0.005 * len(paths) / thread_count)
        return ask(child, prefix, paths, algorithms, use_lanes, thread_count)

    monkeypatch.setattr(HashingChild, "ask", ask_slowly)
    monkeypatch.setattr(engine, "_FILES_WORTH_A_CHILD", 500)
    monkeypatch.setattr(threads, "default_jobs", lambda: 2)
    disk = SlowDisk(monkeypatch, folder)
    report = kernelsum.verify(folder, jobs=jobs)
    assert found(report) == ["modified group7/file7.bin", "modified more/150.bin"]
    assert max(thread_counts) in most_threads
    assert max(thread_counts) + disk.most_in_flight["open"] <= (jobs or 64)


def test_few_descriptors_mean_few_threads_and_no_unreadable_file(tmp_path):
    script = """import os, sys, time, kernelsum
read = os.read
os.read = lambda *arguments: time.sleep(0.003) or read(*arguments)
kernelsum.verify(sys.argv[1]).raise_for_findings()"""
    subprocess.run(
        [sys.executable, "-c", script, listed_folder(tmp_path, FILES)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20)),
        check=True,
    )


@pytest.mark.parametrize(
    ("cpu_share", "requests_per_second", "is_waiting"),
    [(0.05, 1000, True), (0.95, 1000, False), (0.05, 100_000, False)],
    ids=["asleep", "computing", "held up by the GIL"],
)
def test_only_idle_time_counts_as_waiting(monkeypatch, cpu_share, requests_per_second, is_waiting):
    seconds = 0
    monkeypatch.setattr(time, "perf_counter", lambda: seconds)
    monkeypatch.setattr(time, "process_time", lambda: seconds * cpu_share)
    meter, answers = WaitMeter(), []
    for seconds in range(1, 5):
        answers.append(meter.is_waiting(seconds * requests_per_second))
    assert answers == [False, False, is_waiting, is_waiting]


def test_answers_keep_their_order_and_a_failure_reaches_the_caller():
    def slow_inverse(number):
        time.sleep(0.003)
        return 1 / number

    numbers = range(1, 100)
    assert Overlap(None).map(slow_inverse, numbers) == [1 / number for number in numbers]
    with pytest.raises(ZeroDivisionError):
        Overlap(None).map(slow_inverse, range(-90, 10))
