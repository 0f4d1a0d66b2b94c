"""The pages and their scripts, served from memory.

A busy daemon is slow at anything that passes between threads, as reading files would.
"""

import importlib.util
import zlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

STATIC = Path(__file__).parent / "static"
PAGES = ("/", "/idler", "/events")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def file_routes() -> list[Route]:
    # Only Bokeh's script is used. Importing its Python would cost the daemon memory.
    package = importlib.util.find_spec("bokeh")
    assert package and package.origin
    bokeh = Path(package.origin).parent / "server" / "static" / "js"
    return [
        *(_route(page, STATIC / "index.html") for page in PAGES),
        *(_route(f"/static/{f.name}", f) for f in STATIC.iterdir() if f.suffix in (".css", ".js")),
        _route("/static/common.css", STATIC.parents[1] / "reports" / "common.css"),
        *(_route(f"/bokeh/{name}", bokeh / name) for name in ("bokeh.min.js", "bokeh-api.min.js")),
    ]


def _route(address: str, file: Path) -> Route:
    content = file.read_bytes()
    headers = {"ETag": f'"{zlib.crc32(content):x}"', "Cache-Control": "no-cache"}

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=MEDIA_TYPES[file.suffix])

    return Route(address, serve)
