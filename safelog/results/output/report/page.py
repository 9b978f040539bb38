"""The page's HTML, with its style, its script and the chart library inside it."""

from __future__ import annotations

import base64
import functools
import hashlib
import pkgutil
from typing import Any

import orjson

from safelog.errors import import_extra


def to_json(data: Any) -> bytes:
    """Encode JSON with `<` escaped, so that it can't close the script element that holds it."""
    return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"<", b"\\u003c")


def render_page(data: bytes) -> bytes:
    """Return the page for this JSON. For `null`, the page asks its server for the data."""
    html = _read_asset("report.html").replace(b"{style}", _read_asset("report.css"))
    html = html.replace(b"{policy}", describe_policy("'self' data:").encode())
    start, end = html.split(b"{data}")
    scripts = b"<script>%b</script>\n<script>%b</script>" % _read_scripts()
    return start + data + end.replace(b"{scripts}", scripts)


@functools.lru_cache(maxsize=None)
def describe_policy(sources: str) -> str:
    """Return a Content-Security-Policy that allows only the page's scripts and `sources`."""
    digests = (base64.b64encode(hashlib.sha256(s).digest()).decode() for s in _read_scripts())
    scripts = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; "
        f"img-src data: blob:; media-src {sources}; connect-src {sources}"
    )


@functools.lru_cache(maxsize=None)
def _read_scripts() -> tuple[bytes, bytes]:
    charts: str = import_extra("plotly.offline", "results").get_plotlyjs()
    assets = map(_read_asset, ["elements.js", "curves.js", "videos.js", "report.js"])
    return charts.encode(), b"\n".join(assets)


def _read_asset(name: str) -> bytes:
    # A browser converts line endings to `\n` before it hashes a script, so we do the same.
    return (pkgutil.get_data(__package__, f"assets/{name}") or b"").replace(b"\r\n", b"\n")
