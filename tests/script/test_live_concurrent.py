"""Scripts whose threads run PyTorch at the same time. Only one thread's work is in a step."""

import threading
from contextlib import contextmanager

import pytest
import torch

import layerprof
from layerprof_probe.memory.trainers import Trainers
from layerprof_probe.runtimes.pytorch import profiler

X = torch.ones(2, 4)


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4))


class InTheMiddle(torch.nn.Module):
    """Has another thread do its work at each call, so that the two overlap on any machine."""

    def forward(self, x):
        if threading.current_thread() is threading.main_thread():
            self.have_work_done()
        return x


@contextmanager
def beside(work):
    asked, done, errors, stop = threading.Semaphore(0), threading.Semaphore(0), [], threading.Event()

    def run():
        while asked.acquire() and not stop.is_set():
            try:
                work()
            except Exception as error:
                errors.append(error)
            done.release()

    thread, module = threading.Thread(target=run), InTheMiddle()
    module.have_work_done = lambda: (asked.release(), done.acquire())
    thread.start()
    try:
        yield module
    finally:
        stop.set()
        asked.release()
        thread.join()
    assert not errors


@pytest.fixture
def runs(monkeypatch):
    """What each run of the profiler was asked for."""
    wanted, start = [], profiler.Profiler.__init__
    monkeypatch.setattr(
        profiler.Profiler, "__init__", lambda self, each, log: (wanted.append(each), start(self, each, log))[1]
    )
    return wanted


def train(model, steps=30):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with layerprof.record() as recording:
        for _ in range(steps):
            model(X).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    return recording.profile


def test_another_threads_calls_of_the_same_model_are_in_no_layer(runs):
    with beside(lambda: model(torch.ones(64, 4))) as middle:
        model = torch.nn.Sequential(mlp(), middle)
        profile = train(model)
    layers = profile.table("layers").filter(phase="forward", type="Linear")
    assert "ran in another thread" not in str(profile._recording.manifest.notes)
    assert layers.select("name", "product_flops").rows() == [("0.0", 128), ("0.2", 128)]
    # Either would run in the other thread's operators, and can crash there.
    assert runs and not any(each.all_threads or each.outputs for each in runs)


def test_parts_that_the_model_hands_to_another_thread_are_timed_and_said_to_lack_flops(runs):
    part = mlp()
    with beside(lambda: part(X)) as middle:
        middle.part = part
        profile = train(torch.nn.Sequential(torch.nn.Linear(4, 4), middle))
    layers = profile.table("layers").filter(phase="forward", type="Linear")
    assert layers.select("name", "product_flops").rows() == [("0", 64), ("1.part.0", None), ("1.part.2", None)]
    assert layers["duration_us"].min() > 0 and "no memory, shapes or FLOPs" in str(profile._recording.manifest.notes)
    assert runs and not any(each.all_threads or each.outputs for each in runs)


def test_gradients_are_not_read_while_another_thread_trains():
    other = mlp()
    with beside(lambda: other(X).sum().backward()) as middle:
        profile = train(torch.nn.Sequential(mlp(), middle))
    assert "another thread of the script runs backward passes" in str(profile._recording.manifest.notes)
    assert "gradients" not in profile.table("holders")["kind"].to_list()
    assert "gradients" in train(other).table("holders")["kind"].to_list()


def test_a_thread_that_has_ended_hinders_no_look():
    trainers = Trainers()
    thread = threading.Thread(target=trainers.add_this_thread)
    thread.start()
    thread.join()
    trainers.add_this_thread()
    with trainers.looking() as may_look:
        assert may_look


def test_the_execution_trace_is_freed_only_after_busy_threads_have_had_time_to_leave_it(monkeypatch, tmp_path):
    events, lock, kind = [], threading.Lock(), torch.profiler.ExecutionTraceObserver
    stop, free = kind.stop, kind.unregister_callback
    monkeypatch.setattr(kind, "stop", lambda self: (events.append("stop"), stop(self)))
    monkeypatch.setattr(kind, "unregister_callback", lambda self: (events.append("free"), free(self)))
    monkeypatch.setattr(profiler.time, "sleep", lambda seconds: events.append("wait"))
    is_running = threading.Event()

    def busy():
        is_running.set()
        lock.acquire()

    with lock:
        thread = threading.Thread(target=busy)
        thread.start()
        is_running.wait()
        profiler.Profiler(profiler.Wanted(outputs=tmp_path / "outputs.json"), None).stop()
    thread.join()
    assert events[:3] == ["stop", "wait", "free"]


ENDS_IN_A_STEP = """
import threading, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
def train():
    for _ in range(20):
        loss = model(torch.ones(4)).sum()
        if torch.autograd._profiler_enabled():
            return print("left on")
        loss.backward()
        optimizer.step()
thread = threading.Thread(target=train)
thread.start()
thread.join()
"""


def test_a_thread_may_end_while_the_profiler_is_on_in_it(cli):
    (cli.folder / "s.py").write_text(ENDS_IN_A_STEP)
    assert cli("record", "--no-report", "s.py").stdout.startswith("left on")
    assert layerprof.load(cli.folder / "s.lprof").table("layers").height
