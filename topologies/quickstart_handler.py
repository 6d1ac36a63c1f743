"""The destination of quickstart.toml."""

from batchgate import Failed


def count_words(batch):
    return {item.id: _count(item.payload) for item in batch.items}


def _count(payload):
    if not isinstance(payload, dict) or not isinstance(payload.get("text"), str):
        return Failed("the payload has no text")
    return {"words": len(payload["text"].split())}
