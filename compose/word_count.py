"""A sample destination that takes longer for a larger batch."""

import asyncio


async def handle(batch):
    await asyncio.sleep(0.05 + 0.002 * len(batch.items))
    return {item.id: {"words": len(item.payload["text"].split())} for item in batch.items}
