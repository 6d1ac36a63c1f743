"""Where a tenant's requests go, and with which credentials."""

import re
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

from msgspec.structs import replace
from multidict import CIMultiDict
from xxhash import xxh3_128_hexdigest
from yarl import URL

from batchgate.core.replies import Failed, Lost, Unavailable
from batchgate.core.work import Batch
from batchgate.destinations.http.client import SETUP_SHARE, HttpClient, Response
from batchgate.destinations.http.oauth2 import TokenSource
from batchgate.errors import TopologyError
from batchgate.topology.http import TENANT_PLACEHOLDER, AccountSettings, HttpSettings

_HOST_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_STAND_IN = "batchgate-tenant-stand-in"


def _origin(url: str | None) -> tuple[str, str]:
    parts = urlsplit(url or "")
    return parts.scheme, parts.netloc.lower()


class Address:
    """A URL, in which a tenant's name can be only one path segment, query value or host label."""

    def __init__(self, template: str) -> None:
        try:
            self._url = URL(template.replace(TENANT_PLACEHOLDER, _STAND_IN))
        except ValueError:
            raise TopologyError("[destination]: a URL is not valid.") from None
        self._per_tenant = TENANT_PLACEHOLDER in template
        self.host_per_tenant = TENANT_PLACEHOLDER in _origin(template)[1]

    def of(self, tenant: str) -> URL | Failed:
        if not self._per_tenant:
            return self._url
        # Servers resolve dot segments even when they are escaped, and host names ignore case.
        if tenant in {".", ".."} or (self.host_per_tenant and not _HOST_LABEL.fullmatch(tenant)):
            return Failed("The tenant's name cannot stand in the destination's URL.", code="invalid")
        return URL(str(self._url).replace(_STAND_IN, quote(tenant, safe="")), encoded=True)


class Signer:
    def __init__(self, secrets: str) -> None:
        from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

        try:
            self._keys = [Webhook(secret) for secret in secrets.split() or [""]]
        except ValueError, EmptyWebhookSecretError:
            raise TopologyError("[destination]: `signing_secret` must be `whsec_` and then base64.") from None

    def headers(self, batch: Batch, body: bytes) -> dict[str, str]:
        """The id names the items, so that a receiver knows the same ones again in a retry, which is a new batch."""
        items = xxh3_128_hexdigest("".join(sorted(map(batch.idempotency_key, batch.entries))).encode())
        # Each question to `confirm_url` needs a fresh answer.
        message_id = f"msg_{items if batch.purpose == 'send' else xxh3_128_hexdigest(body)}"
        now = datetime.now(UTC)
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(key.sign(message_id, now, body) for key in self._keys),
        }


class Account:
    def __init__(self, own: AccountSettings, client: HttpClient, timeout: float, *, own_host: bool = False) -> None:
        self.address = Address(own.url) if own.url else None
        self.confirm_address = Address(own.confirm_url) if own.confirm_url else None
        self._own_host = own_host or bool(self.address and self.address.host_per_tenant)
        self._client = client
        self._headers = own.headers
        self._token = own.token
        self._tokens = TokenSource(own.oauth2, client, timeout * SETUP_SHARE) if own.oauth2 else None
        self._signer = None if own.signing_secret is None else Signer(own.signing_secret)

    async def headers(self) -> CIMultiDict[str] | Unavailable:
        token = await self._tokens.token() if self._tokens else self._token
        if isinstance(token, Unavailable):
            return token
        headers = CIMultiDict(self._headers)
        if token:
            headers["Authorization"] = f"Bearer {token}"
        return headers

    async def request(
        self, method: str, url: URL, batch: Batch, body: bytes, content_type: str
    ) -> Response | Unavailable | Lost:
        headers = await self.headers()
        if isinstance(headers, Unavailable):
            return headers
        headers.setdefault("Content-Type", content_type)
        if self._signer:
            headers.update(self._signer.headers(batch, body))
        response = await self._client.request(method, url, headers, body)
        if self._tokens and isinstance(response, Response) and response.status == 401:
            self._tokens.forget(headers["Authorization"].removeprefix("Bearer "))
        return response

    def confine[T](self, reply: T) -> T:
        """An outage holds every tenant. That of a tenant's own host must hold only its account."""
        if self._own_host and isinstance(reply, Unavailable) and reply.cause == "outage":
            return replace(reply, cause="operator")
        return reply


def tenant_accounts(settings: HttpSettings, client: HttpClient) -> dict[str, Account]:
    accounts = {}
    for tenant, own in settings.tenants.items():
        own_host = own.url is not None and _origin(own.url) != _origin(settings.url)
        # The shared credentials must not reach a host that a tenant has chosen.
        shared = AccountSettings() if own_host else settings.shared_account()
        bearer = own if own.token or own.oauth2 or "authorization" in CIMultiDict(own.headers) else shared
        headers = CIMultiDict(shared.headers)
        headers.update(own.headers)
        merged = AccountSettings(
            url=own.url or settings.url,
            confirm_url=own.confirm_url or (None if own.url else settings.confirm_url),
            headers=dict(headers),
            token=bearer.token,
            oauth2=bearer.oauth2,
            signing_secret=settings.signing_secret if own.signing_secret is None else own.signing_secret,
        )
        accounts[tenant] = Account(merged, client, settings.timeout, own_host=own_host)
    return accounts
