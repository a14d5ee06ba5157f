"""Threads that hold a loop up, or that feed it, are named."""

import sys

import pytest

import layerprof

COMPETES = """\
import sys, threading, time, torch

def produce():
    while True:
        sum(range(1000)) if sys.argv[1] == "works" else time.sleep(0.05)

model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.GELU(), torch.nn.Linear(128, 128))
optimizer, x = torch.optim.SGD(model.parameters(), 0.001), torch.ones(256, 128)
threading.Thread(target=produce, daemon=True).start()
for _ in range(70):
    model(x).mean().backward()
    optimizer.step()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells a thread's time.")
@pytest.mark.parametrize("thread", ["works", "sleeps"])
def test_a_wait_for_another_thread_is_blamed_on_it_and_on_no_layer(cli, thread):
    (cli.folder / "s.py").write_text(COMPETES)
    said = " ".join(cli("record", "--no-report", "s.py", thread).stderr.split())
    assert ("mostly in produce (s.py:3)" in said) == (thread == "works")
    findings = layerprof.load(cli.folder / "s.lprof").table("findings")
    assert ("s.py:3" in findings["location"]) == (thread == "works")
    assert thread == "sleeps" or not any(findings["layers"].to_list())


FEEDS = """\
import time, tensorflow as tf

def batches():
    for _ in range(70):
        time.sleep(0.03)
        yield [1.0]

total = tf.function(lambda x: tf.reduce_sum(x * x))
for x in tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([1])).prefetch(1):
    total(x)
"""


def test_the_function_that_a_pipelines_thread_runs_is_named(cli):
    pytest.importorskip("tensorflow")
    (cli.folder / "s.py").write_text(FEEDS)
    cli("record", "--no-report", "s.py")
    (wait,) = layerprof.load(cli.folder / "s.lprof").table("findings").filter(finding="waiting for data").to_dicts()
    assert "mostly in batches" in wait["evidence"] and wait["location"] == "s.py:3"
