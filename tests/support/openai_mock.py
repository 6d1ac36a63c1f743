"""Scripts that make an `Endpoint` answer as a model server does, so that a test can then bend the answer."""

import json
import zlib

from tests.support.endpoint import Answer


def vector_of(text):
    return [float(zlib.crc32(text.encode())), float(len(text))]


def embeddings(call, indexes=None, tokens=7):
    """Row n has the index `indexes[n]`, and the vector of that input where there is one."""
    texts = call.json["input"]
    indexes = range(len(texts)) if indexes is None else indexes
    rows = [{"index": index, "embedding": vector_of(texts[index % len(texts)])} for index in indexes]
    return Answer(200, {"object": "list", "data": rows, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}})


def prompted(call):
    """The items of a chat request, by key."""
    return json.loads(call.json["messages"][-1]["content"])


def completion(content, finish_reason="stop", **message):
    """`content` is text, or a value to encode."""
    message["content"] = content if content is None or isinstance(content, str) else json.dumps(content)
    usage = {"prompt_tokens": 120, "completion_tokens": 30}
    return Answer(200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage})


def api_error(status, message="", headers=None, **fields):
    return Answer(status, {"error": {"message": message, "type": "invalid_request_error", **fields}}, headers or {})
