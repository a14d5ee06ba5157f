"""Pages as one HTML file. The libraries come, compressed, from the Python packages that ship them."""

import base64
import functools
import gzip
import importlib.util
import json
from html import escape
from pathlib import Path

import jinja2

from ..._model.version import __version__
from .blocks import Document

STATIC = Path(__file__).with_name("static")
LIBRARIES = {
    "plotly": ("plotly", "package_data/plotly.min.js"),
    "tables": ("itables", "html/dt_bundle.js"),
    "tableStyle": ("itables", "html/dt_bundle.css"),
}
SCRIPTS = ("values.js", "grid.js", "chart.js", "app.js")


def pack(content: bytes) -> str:
    """Base64 has no character that HTML treats specially, so nothing in the content can end its element."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


@functools.cache
def assets() -> dict[str, str]:
    """What every report needs: inside a single file, and once in a site's `assets` folder."""
    packed = {name: pack(_shipped(*where).read_bytes()) for name, where in LIBRARIES.items()}
    return {
        "report.css": _own("report.css"),
        "libraries.js": f"const LIBRARIES = {json.dumps(packed)};\n",
        "report.js": "\n".join(map(_own, SCRIPTS)),
    }


def html(document: Document, shared: bool = False, index: bool = False) -> str:
    """With `shared`, it is a page of a site: it links to the assets and, unless it is the `index`, to that."""
    return _template().render(
        document=document,
        assets=None if shared else assets(),
        back=shared and not index,
        version=__version__,
        pack=pack,
    )


def framed(document: Document) -> str:
    style = "width: 100%; height: 760px; border: 1px solid #8884; border-radius: 8px"
    return f'<iframe title="layerprof report" style="{style}" srcdoc="{escape(html(document))}"></iframe>'


@functools.cache
def _template() -> jinja2.Template:
    options = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    return jinja2.Environment(**options).from_string(_own("report.html"))  # type: ignore[arg-type]


def _own(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _shipped(package: str, file: str) -> Path:
    # Found without importing the package, which would take longer than writing the report.
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / file
