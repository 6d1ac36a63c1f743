"""The `[destination]` keys of the kinds that call an OpenAI-compatible model server."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, field
from msgspec.structs import force_setattr

from batchgate.topology.http import HttpClientSettings, check_headers, check_url
from batchgate.topology.units import Duration, LocalPath, Size

type Tokens = Annotated[int, Meta(ge=1, le=100_000_000)]


class ModelSettings(HttpClientSettings, frozen=True, kw_only=True):
    own_fields: ClassVar[frozenset[str]] = frozenset({"model", "input", "messages", "stream", "n"})

    url: str
    """The server's base URL, such as `http://127.0.0.1:8080/v1`."""
    model: Annotated[str, Meta(min_length=1)]
    """The model's name."""
    api_key: str | None = None
    """Sent as a bearer token."""
    tenant_api_keys: dict[str, str] = field(default_factory=dict)
    """The keys of tenants that have their own. This implies `account = "tenant"`."""
    input: str | None = None
    """A JMESPath expression that picks from the payload what the model sees."""
    options: dict[str, Any] = field(default_factory=dict)
    """More fields for each request, such as `dimensions` or `temperature`."""
    tokenizer: LocalPath | None = None
    """The model's `tokenizer.json`. With it tokens are counted, and without it they are estimated."""
    idempotent: bool = True
    """A repeated call has no effect but its cost."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url("url", self.url)
        for key in (self.api_key, *self.tenant_api_keys.values()):
            check_headers({}, api_key=key)
        if taken := sorted(self.own_fields & self.options.keys()):
            raise ValueError(f"`options` must not set `{taken[0]}`")
        if self.tenant_api_keys:
            force_setattr(self, "account", "tenant")


class EmbeddingsSettings(ModelSettings, frozen=True, kw_only=True):
    max_inputs: Annotated[int, Meta(ge=1)] = 2048
    """The most texts that the server takes in a request."""
    max_input_tokens: Tokens = 8192
    """The longest text that the model takes."""
    max_request_tokens: Tokens = 200_000
    """The most tokens in a request. The default leaves room under OpenAI's 300,000, which it counts generously."""
    group_by_length: bool = True
    """Texts of like length travel together, about 400 tokens at a time to an `http://` URL.

    Where the server does not pad, `false` gives fewer and fuller requests.
    """
    max_reply: Size = Size(160_000_000)
    """The largest reply that is read, after decompression."""


class ChatSettings(ModelSettings, frozen=True, kw_only=True):
    instructions: Annotated[str, Meta(min_length=1)]
    """What to do with each item. It is sent once for each batch."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of one item's result, as a table."""
    schema_file: LocalPath | None = None
    """A JSON file, in place of `schema`."""
    context_tokens: Tokens = 32_000
    """The model's context: prompt and reply together."""
    max_output_tokens: Tokens = 4096
    """The longest reply, reasoning included. This much of the context is kept for it."""
    result_tokens: Tokens = 100
    """About how long one item's result is. A batch has no more items than `max_output_tokens` can answer."""
    timeout: Duration = Duration(180)
    """How long one call may take."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.schema is None) == (self.schema_file is None):
            raise ValueError("set either `schema` or `schema_file`, to say what one item's result looks like")
        if not self.result_tokens <= self.max_output_tokens < self.context_tokens:
            raise ValueError(
                f"`max_output_tokens` ({self.max_output_tokens}) must be at least `result_tokens` "
                f"({self.result_tokens}) and less than `context_tokens` ({self.context_tokens})"
            )
