import csv
import io
import time

from playwright.sync_api import expect

from batchgate.records.state import HeldTenant, PartitionStatus, encode_state, state_key
from tests.support.browser import open_page
from tests.support.ledger import event

TOKEN = "only-for-these-tests"
MARKUP = "<img src=x onerror=document.title='broken'>"


def report(project, partition, paused=(), waiting=None):
    # Dated ahead, so that it stays fresh on a slow machine.
    status = PartitionStatus("a", time.time() + 600, list(paused), "<b>429</b>" * len(paused), 7, 2, 1, waiting or {})
    project.produce(state_key("light", PartitionStatus), encode_state(status), partition, topic=project.names.state)
    project.flush()


def test_the_page_answers_an_operators_questions(books):
    expect.set_options(timeout=90_000)
    project = books.project
    books.write(
        [
            event("acme", succeeded=90, class_="invoice"),
            event("acme", failed=2, errors={"refused": 2}, call={"close_reason": "time"}),
            event(MARKUP, rejected=3, errors={"invalid": 3}, call=False),
            event("old", succeeded=1000, at=time.time() - 3 * 86_400),
        ]
    )
    instance = books.start(token=TOKEN)
    instance.wait_for(1095)
    requested, complaints = [], []
    with open_page(http_credentials={"username": "anyone", "password": TOKEN}) as page:
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(instance.url)
        expect(page.locator("#notices")).to_contain_text("4 of 4 partitions have no worker")
        expect(page.locator("#tiles b").first).to_have_text("95")
        expect(page.locator("#users td:first-child")).to_have_text(["acme", MARKUP])
        expect(page.locator("#closes")).to_have_text("max_items50%max_wait50%")
        expect(page.locator("#errors")).to_have_text("invalid3refused2")
        expect(page.locator("#outcomes-chart rect.bad").first).to_be_visible()

        for partition in range(4):
            report(project, partition, ["breaker"] * (partition == 2), {"acme": 7})
        project.produce(
            state_key("light", HeldTenant, 1), encode_state(HeldTenant("slow")), 0, topic=project.names.state
        )
        project.flush()
        expect(page.locator("#notices")).to_contain_text("1 of 4 partitions: the destination is failing. <b>429</b>")
        expect(page.locator("#notices")).to_contain_text("An operator holds: slow")
        expect(page.locator("#waiting")).to_have_text("acme28")
        report(project, 2)
        page.get_by_role("link", name="7 days").click()
        expect(page.locator("#notices")).to_contain_text("Nothing is paused")
        expect(page.locator("#tiles b").first).to_have_text("1,095")

        page.get_by_role("link", name="Dead").click()
        expect(page.locator("#users td:first-child")).to_have_text([MARKUP, "acme", "old"])
        page.get_by_role("searchbox").fill("cm")
        expect(page.locator("#users td:first-child")).to_have_text(["acme"])
        page.locator("#users").get_by_role("link", name="acme").click()
        expect(page.locator("#users td:first-child")).to_have_text(["default", "invoice"])
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        exported = csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8-sig")))
        assert [(row["tenant"], row["outcomes"]) for row in exported] == [("acme", "2"), ("acme", "90")]
        assert complaints == []
        assert all(url.startswith(instance.url) for url in requested)

        instance.process.kill()
        expect(page.locator("#notices")).to_contain_text("No answer")
