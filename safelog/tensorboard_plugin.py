"""The "safelog" tab in TensorBoard, which shows the report for `--logdir` live.

TensorBoard imports this at every start, so the results are imported only for the first request.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorboard.plugins import base_plugin
from werkzeug import Request, Response
from werkzeug.wsgi import wrap_file

from safelog.errors import SafelogError

if TYPE_CHECKING:
    from safelog.results.output.report.live import LiveReport

_MODULE = 'export function render() { location.replace(new URL("page", import.meta.url)); }'
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


class Plugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "safelog"

    def __init__(self, context: Any) -> None:
        self._logdir = context.logdir or ""

    def is_active(self) -> bool:
        return bool(self._logdir) and "://" not in self._logdir

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(
            es_module_path="/index.js", tab_name="safelog", disable_reload=True
        )

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = {
            "/index.js": lambda _: _make_response(_MODULE, "text/javascript"),
            "/page": self._serve_page,
            "/data": self._serve_data,
            "/video": self._serve_video,
        }
        return {route: Request.application(serve) for route, serve in routes.items()}

    @functools.cached_property
    def _report(self) -> LiveReport:
        from safelog.results.output.report.live import LiveReport

        if not self.is_active():
            raise SafelogError("this tab needs one local directory as --logdir")
        return LiveReport(Path(self._logdir).expanduser().absolute())

    def _serve_page(self, _request: Request) -> Response:
        from safelog.results.output.report import page

        try:
            response = _make_response(page.render_page(b"null"), "text/html")
        except SafelogError as error:  # The extra is missing.
            return _make_response(f"safelog: {error}", "text/plain")
        response.headers["Content-Security-Policy"] = page.describe_policy("'self'")
        return response

    def _serve_data(self, request: Request) -> Response:
        from safelog.results.output.report import page

        try:
            body = page.to_json(self._report.describe_page(request.args.get("key", "")))
        except (SafelogError, OSError) as error:
            body = json.dumps({"error": str(error)}).encode()
        return _make_response(body, "application/json")

    def _serve_video(self, request: Request) -> Response:
        if not (path := self.is_active() and self._report.find_video(request.args.get("id", ""))):
            return _make_response("There is no such video.", "text/plain", status=404)
        size = path.stat().st_size
        file = wrap_file(request.environ, path.open("rb"))
        response = _make_response(file, "video/mp4", direct_passthrough=True)
        response.content_length = size
        return response.make_conditional(request, accept_ranges=True, complete_length=size)


def _make_response(body: Any, mimetype: str, **options: Any) -> Response:
    return Response(body, mimetype=mimetype, headers=_HEADERS, **options)
