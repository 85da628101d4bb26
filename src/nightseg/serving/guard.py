"""Who may use the server: programs and its own page, but no other site that is open in the same browser."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nightseg.data.stamps import digest
from nightseg.serving.bodies import refusal_response
from nightseg.serving.refusals import Refusal

_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """ASGI middleware. Without a token, only requests that name the loopback address pass."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer: ASGIApp = self._app
        if scope["type"] == "http":
            try:
                answer = self._admit(Request(scope)) or answer
            except Refusal as refusal:
                answer = refusal_response(refusal)
        await answer(scope, receive, send_with_headers)

    def _admit(self, request: Request) -> Response | None:
        """Raise a refusal, or return None to let the request through, or the answer that signs a browser in."""
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        # A site can point its own name at this machine. It then has no token, and its name is in Host.
        if self._token is None and not is_loopback(_host_name(host)):
            raise Refusal(403, "This server answers only as localhost. To reach it by another name, give it a token.")
        opens_page = request.method == "GET" and path == "/"
        if not opens_page and _comes_from_another_site(request, host):
            raise Refusal(403, "Pages of other sites may not use this server.")
        if self._token is None or path == "/health":
            return None

        # Cookies are shared by all the ports of a host, so each server has one of its own name.
        cookie = f"nightseg-{digest(host)}"
        if opens_page and self._is_token(request.query_params.get("token")):
            signed_in = RedirectResponse("./", 303)  # which also takes the token out of the address bar
            signed_in.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return signed_in
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and self._is_token(bearer)) or self._is_token(request.cookies.get(cookie)):
            return None
        raise Refusal(
            401,
            "This server needs its token. Open the address that it printed, or send 'Authorization: Bearer TOKEN'.",
            {"www-authenticate": "Bearer"},
        )

    def _is_token(self, given: str | None) -> bool:
        return bool(given and self._token and hmac.compare_digest(given.encode(), self._token.encode()))


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _comes_from_another_site(request: Request, host: str) -> bool:
    """Browsers send no Origin with a picture or a link, but say where those come from in Sec-Fetch-Site."""
    origin = request.headers.get("origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return True
    return request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
