import functools
import gc
import os
import signal
import sys
import tempfile
from pathlib import Path

# Each worker has one core. This must be set before Polars is imported.
os.environ.setdefault("POLARS_MAX_THREADS", "1")

import hypothesis
import pytest
import warm_python
from command import Command
from places import ROOT

import layerprof
from layerprof._measure import child
from layerprof._measure.script import process, trials

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="2")
# Idle threads that spin would take the core of the other worker.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Under nohup, or in the background of a script, these are ignored, and every process that a test stops would be too.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
child.subprocess = process.subprocess = trials.subprocess = warm_python.Subprocess()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """The run has a cache of its own, which its workers inherit. Downloads are still found where they were."""
    if hasattr(config, "workerinput"):
        return
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    if sys.platform == "linux":
        os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", str(usual / "ms-playwright"))
    cache = tempfile.TemporaryDirectory(prefix="tests-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["XDG_CACHE_HOME"] = cache.name


def pytest_collection_finish():
    """The frameworks are imported by now. Each full collection would walk their millions of objects again."""
    gc.freeze()


def pytest_itemcollected(item):
    if {"demo", "chromium"} & set(item.fixturenames):
        item.add_marker("heavy")


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "traces").is_dir():
        pytest.skip("the public traces and pages are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def public(shared):
    """Opens a public trace by its path under traces/. Each is parsed once, so no test may change one."""
    return functools.cache(lambda name: layerprof.load(shared / "traces" / name))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The path of a saved profile of the demo."""
    folder = tmp_path_factory.mktemp("demo")
    Command(folder)("run", "demo", "--threads", 1, "--runs", 5, "-o", "demo.lprof")
    return folder / "demo.lprof"


@pytest.fixture(scope="module")
def chromium():
    import browser

    try:
        with browser.chromium() as running:
            yield running
    except browser.NoBrowser as error:
        (pytest.fail if browser.must_run() else pytest.skip)(str(error))


@pytest.fixture
def tab(chromium):
    import browser

    opened = browser.Tab(chromium)
    yield opened
    opened.page.close()
    assert opened.faults == []
