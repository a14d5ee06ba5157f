import functools

import pytest

import layerprof


@pytest.fixture(scope="session")
def report_of(shared, tmp_path_factory):
    """The report of a released profile, by its name, or of a public file, by its path."""
    folder = tmp_path_factory.mktemp("reports")

    @functools.cache
    def written(source):
        path = shared / (source if "/" in source else f"released/75e8b8d/{source}.lprof")
        layerprof.load(path).report(folder / f"{path.name}.html")
        return folder / f"{path.name}.html"

    return written


@pytest.fixture
def phone(chromium):
    import browser

    opened = browser.Tab(chromium, viewport=browser.PHONE, **({} if browser.IS_FIREFOX else {"has_touch": True}))
    yield opened
    opened.page.close()
    assert opened.faults == []
