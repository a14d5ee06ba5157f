"""Pages as one HTML file. Plotly comes, compressed, from the Python package that ships it."""

import functools
import importlib.util
import re
from html import escape
from pathlib import Path

import jinja2

from ..._model.version import __version__
from ..cells import printable
from .blocks import Document
from .payload import Payload, pack
from .private import hidden

STATIC = Path(__file__).with_name("static")
SCRIPTS = (
    "values.js",
    "data.js",
    "view.js",
    "search.js",
    "grid.js",
    "panel.js",
    "chart.js",
    "spans.js",
    "painter.js",
    "app.js",
)


@functools.cache
def assets() -> dict[str, str]:
    """What every report needs: inside a single file, and once in a site's `assets` folder."""
    plotly = pack(_shipped("plotly", "package_data/plotly.min.js").read_bytes())
    return {
        "report.css": _own("report.css"),
        "libraries.js": f'const PLOTLY = "{plotly}";\n',
        "report.js": "\n".join(map(_own, SCRIPTS)),
    }


def html(document: Document, shared: bool = False, index: bool = False) -> str:
    """With `shared`, it is a page of a site: it links to the assets and, unless it is the `index`, to that."""
    return _template().render(
        document=document,
        private=document.private,
        payload=Payload(document),
        assets=None if shared else assets(),
        back=shared and not index,
        version=__version__,
    )


def framed(document: Document) -> str:
    style = "width: 100%; height: 760px; border: 1px solid #8884; border-radius: 8px"
    return f'<iframe title="layerprof report" style="{style}" srcdoc="{escape(html(document))}"></iframe>'


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(STATIC),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_public,
    )
    environment.filters["levels"] = _levels
    return environment.get_template("report.html")


@jinja2.pass_context
def _public(context: jinja2.runtime.Context, value: object) -> object:
    """Markup is our own, and has had this done to its parts."""
    return hidden(value, context["private"]) if type(value) is str else value


@jinja2.pass_context
def _levels(context: jinja2.runtime.Context, name: str) -> list[str]:
    """A long path may break after each of its levels."""
    name = hidden(name, context["private"])
    return re.split(r"(?<=[./])(?=\D)|(?<=[^\W_]_)(?=[^\W\d])", printable(name))


def _own(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _shipped(package: str, file: str) -> Path:
    # Found without importing the package, which would take longer than writing the report.
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / file
