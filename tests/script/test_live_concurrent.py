"""Scripts whose threads run PyTorch at the same time. Only one thread's work is in a step."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

import layerprof
from layerprof_probe.memory.trainers import Trainers
from layerprof_probe.runtimes.onnxruntime import replay
from layerprof_probe.runtimes.pytorch import profiler

X = torch.ones(2, 4)
KEPT = []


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
    assert "ran in another thread" not in notes(profile)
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
    assert layers["duration_us"].min() > 0 and "no memory, shapes or FLOPs" in notes(profile)
    assert runs and not any(each.all_threads or each.outputs for each in runs)


def test_gradients_are_not_read_while_another_thread_trains():
    other = mlp()
    with beside(lambda: other(X).sum().backward()) as middle:
        profile = train(torch.nn.Sequential(mlp(), middle))
    assert "another thread of the script runs backward passes" in notes(profile)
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
    done = cli("record", "--no-report", "s.py")
    assert done.stdout.startswith("left on") and "ERROR" not in done.stderr
    assert layerprof.load(cli.folder / "s.lprof").table("layers").height


def notes(profile):
    return " ".join(each.text for each in profile._recording.manifest.notes)


def test_each_of_a_servers_models_has_its_own_steps():
    class Slow(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.02)
            return super().forward(x)

    head, encoder = mlp().eval(), Slow(4, 4).eval()
    with layerprof.record(steps=12) as recording, ThreadPoolExecutor(1) as pool:
        for _ in range(20):
            pool.submit(lambda: encoder(head(X))).result()
    assert "one call of encoder in a worker" in notes(recording.profile)
    assert "call of head (" in notes(recording.profile)
    assert recording.profile.table("layers")["product_flops"].sum() == 2 * 2 * 4 * 4


def test_a_leak_is_counted_for_each_request_though_only_some_are_followed():
    def handle():
        model(X)
        KEPT.append(torch.ones(2**16))

    class Paired(torch.nn.Linear):
        """While the first of two requests is in it, the second comes and goes."""

        def forward(self, x):
            if threading.current_thread().name.startswith("first"):
                second.submit(handle).result()
            return super().forward(x)

    model, first, second = Paired(4, 4).eval(), ThreadPoolExecutor(1, "first"), ThreadPoolExecutor(1, "second")
    with layerprof.record() as recording, first, second:
        for _ in range(70):
            first.submit(handle).result()
    KEPT.clear()
    assert recording.profile.table("growth")["bytes_per_step"].to_list() == [pytest.approx(4 * 2**16, rel=0.05)]


SERVES = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
{}
x = np.ones((64, 64), "float32")
np.asarray(serve(x))
with ThreadPoolExecutor(3) as pool:
    while True:
        list(pool.map(lambda _: np.asarray(serve(x)), range(30)))
"""
FUNCTIONS = {
    "jax": "import jax\nserve = jax.jit(lambda x: x @ x)",
    "tensorflow": "import tensorflow as tf\nserve = tf.function(lambda x: tf.matmul(x, x))",
}


@pytest.mark.parametrize("runtime", FUNCTIONS)
def test_a_tracer_of_all_threads_sees_one_request_at_a_time(cli, runtime):
    (cli.folder / "s.py").write_text(SERVES.format(FUNCTIONS[runtime]))
    cli("record", "--no-report", "--stop", "--steps", 20, "s.py")
    profile = layerprof.load(cli.folder / "s.lprof")
    assert profile.table("summary")["flops"].item() == pytest.approx(2 * 64**3, rel=0.02)


LEARNS_BESIDE_AN_ACTOR = """
from concurrent.futures import ThreadPoolExecutor
import jax
act, learn = jax.jit(lambda x: x @ x), jax.jit(jax.grad(lambda x: (x @ x).sum()))
x = jax.numpy.ones((8, 8))
with ThreadPoolExecutor(1) as pool:
    for step in range(40):
        learn(x)
        if step > 3:
            pool.submit(act, x).result()
"""


def test_a_warning_says_when_another_threads_calls_are_among_the_layers(cli):
    (cli.folder / "s.py").write_text(LEARNS_BESIDE_AN_ACTOR)
    cli("record", "--no-report", "s.py")
    assert "Other threads called models" in notes(layerprof.load(cli.folder / "s.lprof"))


def test_a_wait_for_the_scripts_own_queue_is_data():
    model, batches = mlp(), queue.Queue(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def produce():
        for _ in range(45):
            time.sleep(0.03)
            batches.put(X)

    with layerprof.record() as recording, ThreadPoolExecutor(1) as pool:
        pool.submit(produce)
        for _ in range(45):
            model(batches.get()).sum().backward()
            optimizer.step()
    assert recording.profile.table("ranges").filter(kind="data")["name"].to_list() == ["queue"]
    assert "fills the queue" in recording.profile.table("findings").filter(finding="waiting for data")["advice"].item()


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_request_is_not_held_for_a_busy_onnx_runtime_server_to_go_idle(monkeypatch, is_alone):
    waits = []
    monkeypatch.setattr(replay, "is_alone", lambda: is_alone)
    monkeypatch.setattr(replay.time, "sleep", waits.append)
    replay._wait_until_idle()
    assert bool(waits) == is_alone
