from tests.support.waiting import wait_until

FIRST_READERS_GO_DEAF = """
import threading
import batchgate.kafka.reading as reading

real, deaf = reading.next_messages, {}

def next_messages(consumer, *timeout):
    messages, name = real(consumer, *timeout), threading.current_thread().name
    if name in ("InputFeed", "Refetcher") and deaf.setdefault(name, consumer) is consumer:
        return []
    return messages

reading.next_messages = next_messages
"""
HANDLER = "from batchgate import Failed\ndef refuse(batch): return {item.id: Failed() for item in batch.items}"


def test_consumers_that_fall_silent_are_replaced(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FIRST_READERS_GO_DEAF)
    (tmp_path / "refuser.py").write_text(HANDLER)
    p = project('[source]\npartitions = 1\n[destination]\nkind = "python"\nhandler = "refuser:refuse"')
    p.produce("acme", {"id": "a", "payload": 1})
    p.flush()
    worker = p.start("run", "--lane", "light", env={"PYTHONPATH": str(tmp_path)})
    p.outcomes(at_least=1)
    p.cli("redrive")
    assert [outcome["redrive"] for outcome in p.outcomes(at_least=2)] == [0, 1]
    wait_until(lambda: worker.output().count("consumer_replaced") >= 2, "both warnings")
