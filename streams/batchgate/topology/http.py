"""The `[destination]` keys of the kinds that speak HTTP."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import force_setattr

from batchgate.topology.destinations import DestinationSettings
from batchgate.topology.units import Duration, Size

TENANT_PLACEHOLDER = "{tenant}"

type Meaning = Literal["answered", "refused", "too_large", "outage", "throttled", "quota", "operator", "unknown"]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_STATUS = re.compile(r"[2-5](\d\d|xx)")


def check_url(key: str, url: str | None, *, per_tenant: bool = False) -> None:
    """The message leaves the URL out, because its query or user part may be a secret."""
    if url is None:
        return
    plain = url.replace(TENANT_PLACEHOLDER, "tenant") if per_tenant else url
    if re.search(r"[\s{}\x00-\x1f]", plain):
        allowed = f" The only placeholder is {TENANT_PLACEHOLDER}." if per_tenant else ""
        raise ValueError(f"`{key}` holds a space, a control character or a brace.{allowed}")
    parts = urlsplit(plain)
    if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
        raise ValueError(f"`{key}` must start with http:// or https:// and a host")
    if parts.username is not None and key != "proxy":
        raise ValueError(f"`{key}` must not hold credentials. Put them in an Authorization header under `headers`")
    host = urlsplit(url).netloc
    if TENANT_PLACEHOLDER in host and not re.fullmatch(r"[\w.-]*\{tenant\}[\w-]*\.[\w.-]*[A-Za-z](:\d+)?", host):
        raise ValueError(f"`{key}` may have {TENANT_PLACEHOLDER} in its host only before a fixed domain")


def check_headers(headers: Mapping[str, str], **secrets: str | None) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"header {name!r} must be one line of printable ASCII")
    for key, secret in secrets.items():
        if secret is not None and not (secret and _HEADER_VALUE.fullmatch(secret)):
            raise ValueError(f"`{key}` must be one line of printable ASCII, and not empty")


class OAuth2Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    token_url: str
    """Where the client credentials are exchanged for a token."""
    client_id: str
    """The client's id."""
    client_secret: str
    """The client's secret."""
    send_as: Literal["basic", "form"] = "basic"
    """Whether the id and secret go in an Authorization header or in the form."""
    form: dict[str, str] = {}
    """More fields for the token request, such as `scope` and `audience`."""

    def __post_init__(self) -> None:
        check_url("token_url", self.token_url)


class AccountSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str | None = None
    """The tenant's own URL. On another host or port, it gets none of the shared headers, token or OAuth2 client."""
    confirm_url: str | None = None
    """The tenant's own `confirm_url`. A tenant with its own `url` has no other."""
    headers: dict[str, str] = {}
    """Headers added to the shared ones."""
    token: str | None = None
    """The tenant's bearer token."""
    oauth2: OAuth2Settings | None = None
    """The tenant's OAuth2 client."""
    signing_secret: str | None = None
    """The tenant's Standard Webhooks secret."""

    def __post_init__(self) -> None:
        check_url("url", self.url, per_tenant=True)
        check_url("confirm_url", self.confirm_url, per_tenant=True)
        check_headers(self.headers, token=self.token)
        if self.token and self.oauth2:
            raise ValueError("set `token` or `oauth2`, not both")


class HttpClientSettings(DestinationSettings, frozen=True, kw_only=True):
    headers: dict[str, str] = field(default_factory=dict)
    """Headers sent with every request."""
    health_url: str | None = None
    """During an outage, a GET of this URL must answer 2xx before items are sent again."""
    statuses: dict[str, Meaning] = field(default_factory=dict)
    """What a status (`503`) or a class of them (`5xx`) means, where the endpoint differs from the defaults."""
    max_reply: Size = Size(16_000_000)
    """The largest reply that is read, after decompression."""
    idle_timeout: Duration = Duration(2)
    """A connection unused for this long is not used again. Keep it below the server's own limit."""
    proxy: str | None = None
    """The URL of an HTTP proxy."""

    def __post_init__(self) -> None:
        check_url("health_url", self.health_url)
        check_url("proxy", self.proxy)
        check_headers(self.headers)
        for status in self.statuses:
            if not _STATUS.fullmatch(status):
                raise ValueError(f"`statuses` has the key {status!r}. Use a status such as 503, or a class such as 5xx")


class HttpSettings(HttpClientSettings, frozen=True, kw_only=True):
    url: str | None = None
    """Where batches are sent. `{tenant}` stands for the tenant's name. Needed unless every tenant has its own."""
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    """The request's method."""
    token: str | None = None
    """A bearer token."""
    oauth2: OAuth2Settings | None = None
    """Gets and renews a bearer token with OAuth2 client credentials."""
    signing_secret: str | None = None
    """Signs each request as Standard Webhooks does. Several secrets, with spaces between, give several signatures."""
    tenants: dict[str, AccountSettings] = field(default_factory=dict)
    """URLs and secrets by tenant. This, like `{tenant}` in `url`, implies `account = "tenant"`."""
    item: str | None = None
    """A JMESPath expression that turns each item into what the endpoint takes."""
    body: str | None = None
    """A JMESPath expression that wraps `items` into the request."""
    encoding: Literal["json", "ndjson"] = "json"
    """With `ndjson`, the request is a line for each item, or for each element where `item` gives a list."""
    results: str | None = None
    """A JMESPath expression that turns the reply into a list of results."""
    match: Literal["id", "position"] = "id"
    """How results are matched to items."""
    any_2xx: bool = False
    """Any 2xx status confirms every item, whatever the reply holds."""
    confirm_url: str | None = None
    """Asked what became of an attempt whose reply was lost."""
    confirm_fences: bool = False
    """Once `confirm_url` has said `not_seen`, the endpoint refuses that attempt for ever, so it is safe to go again."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared_account().url is None and not self.tenants:
            raise ValueError("`url` is missing")
        for tenant, own in self.tenants.items():
            if not (own.url or self.url):
                raise ValueError(f"tenant {tenant!r} needs a `url`, since there is no shared one")
        if self.any_2xx and (self.results or self.match != "id"):
            raise ValueError("`any_2xx` reads no results, so leave out `results` and `match`")
        if self.encoding == "ndjson" and self.body:
            raise ValueError('`encoding = "ndjson"` has nothing around its lines, so leave out `body`')
        if self.tenants or TENANT_PLACEHOLDER in (self.url or ""):
            # Otherwise one tenant's 404 or wrong secret would hold everybody's work.
            force_setattr(self, "account", "tenant")

    def shared_account(self) -> AccountSettings:
        return AccountSettings(**{key: getattr(self, key) for key in AccountSettings.__struct_fields__})

    @property
    def shapes_request(self) -> bool:
        return bool(self.item or self.body) or self.encoding != "json"

    @property
    def follows_contract(self) -> bool:
        """Only an endpoint written for batchgate has promised that a refusal applied nothing."""
        return not (self.shapes_request or self.results or self.any_2xx) and self.match == "id"
