import json
import os
import subprocess
import sys

import hypothesis
import pytest
from places import ROOT

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="2")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_itemcollected(item):
    if {"demo", "chromium"} & set(item.fixturenames):
        item.add_marker("heavy")


class Command:
    """Runs the real command line in a scratch folder, as a user would."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "layerprof", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "env": os.environ | {"COLUMNS": "80"}} | options
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True, **options)

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=600)
        assert process.returncode == status, err
        assert "/src/layerprof" not in err and "probe.pyz" not in err, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def rows(self, *arguments):
        return json.loads(self(*arguments, "--format", "json").stdout)

    def refused(self, *arguments):
        """The one message of a command that ends with status 2."""
        done = self(*arguments, status=2)
        assert done.stdout == ""
        assert done.stderr.count("Error:") == 1 and "Traceback" not in done.stderr, done.stderr
        return done.stderr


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
