from contextlib import closing

import pytest

from batchgate.operate.audit import audit
from tests.support.ledger import Books
from tests.support.waiting import wait_until

TOPOLOGY = """
[source]
partitions = 2
[batch]
max_items = 20
[heavy]
min_weight = 8
[cost]
per_call = 0.01
per_weight = 0.003
[classes.bulk]
weight = 2
[destination]
kind = "python"
handler = "ledger_handler:handle"
"""
HANDLER = """
from batchgate import Failed

def handle(batch):
    return {item.id: Failed("no") if item.payload % 11 == 0 else item.payload for item in batch.items}
"""


def test_totals_equal_the_audits(project, tmp_path):
    (tmp_path / "ledger_handler.py").write_text(HANDLER)
    with closing(Books(p := project(TOPOLOGY))) as books:
        for n in range(600):
            extra = [{}, {"class": "bulk"}, {}, {"expires": 1}, {}][n % 5] | ({"weight": 9} if n % 60 == 0 else {})
            p.produce(f"tenant-{n % 7}", {"id": str(n), "payload": n} | extra)
        p.produce("tenant-1", {"id": "1", "payload": 1, "class": "bulk"})
        p.produce("tenant-1", b"not an item")
        p.produce(None, {"id": "no tenant", "payload": 1})
        p.flush()
        p.start("run", "--instance", "a")
        ledger = books.start()
        audited = audit(p.topology, wait=240.0)
        assert (audited.ok, audited.outcomes) == (True, 603)

        ledger.wait_for(603)
        listed = {each["tenant"]: each for each in ledger.get("tenants")["tenants"]}
        assert len(listed) == len(audited.by_tenant) == 8
        for name, total in audited.by_tenant.items():
            counted = listed.get(name) or listed[""]
            assert {status: count for status, count in counted["statuses"].items() if count} == total.statuses
            assert (counted["weight"], counted["cost"]) == pytest.approx((total.weight, total.cost))
        wait_until(lambda: ledger.get("status")["unattended"] == [], "the workers to report")
