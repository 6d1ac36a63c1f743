"""Who may read the ledger."""

import base64
import hmac
import ipaddress

from aiohttp import web

from batchgate.errors import TopologyError

TOKEN_VARIABLE = "BATCHGATE_LEDGER_TOKEN"
MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise TopologyError(f"The ledger shows every tenant's use. To serve it on {host}, set {TOKEN_VARIABLE}")
    if token is not None and len(token) < MIN_TOKEN_LENGTH:
        raise TopologyError(f"{TOKEN_VARIABLE} needs at least {MIN_TOKEN_LENGTH} characters")


def refusal(request: web.Request, token: str | None) -> web.HTTPException | None:
    if token is None:
        # A page elsewhere can point its own name at this machine, and so read a loopback server through the browser.
        host = request.host if request.host.endswith("]") else request.host.rsplit(":", 1)[0]
        if is_loopback(host.strip("[]")):
            return None
        return web.HTTPForbidden(text=f"Open the ledger as localhost, or set {TOKEN_VARIABLE}.\n")
    if hmac.compare_digest(_offered(request), token.encode(errors="surrogateescape")):
        return None
    challenge = {"WWW-Authenticate": 'Basic realm="batchgate ledger", charset="UTF-8"'}
    return web.HTTPUnauthorized(text="Give the token as a bearer token, or as the password.\n", headers=challenge)


def _offered(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").encode(errors="surrogateescape").partition(b" ")
    if scheme.lower() == b"bearer":
        return value.strip()
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""
