import asyncio
import contextlib
import datetime
import json
from decimal import Decimal

import asyncpg
import pytest
from msgspec.structs import replace

from batchgate.core.replies import Answered, Lost, Unavailable
from batchgate.errors import TopologyError
from batchgate.store import Store
from batchgate.topology.schema import StoreSettings
from tests.support.calls import Caller, batch_of, fates, item, plain
from tests.support.postgres import PASSWORD
from tests.support.segments import file_batch, finish

NOTES = "tenant text, id text, version bigint, position bigint, note varchar(20), doc jsonb, PRIMARY KEY (tenant, id)"
OWN = {name: name for name in ("tenant", "id", "version", "position")}
NOTE_COLUMNS = OWN | {"note": "payload.note", "doc": "payload.doc"}
STOCK = "sku int PRIMARY KEY, name text, count int CHECK (count >= 0), position bigint"
STOCK_COLUMNS = {"sku": "payload.sku", "name": "payload.name", "count": "payload.count", "position": "position"}


class Table(Caller):
    def __init__(self, postgres, folder, definition, columns, options):
        self.postgres, self.name = postgres, postgres.table(definition)
        self.store = Store(StoreSettings(url=str(folder)))
        table = {"kind": "postgres", "url": postgres.url, "table": self.name} | options
        lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
        lines += ["[destination.columns]", *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in columns.items())]
        super().__init__("\n".join(["[destination]", *lines, "[store]", f'url = "{folder}"', 'segment = "2KB"']))

    def select(self, columns):
        return self.postgres.query(f"SELECT {columns} FROM {self.name} ORDER BY 1")

    def load(self, name, content, **options):
        return finish(self.send, file_batch(self.store, name, content, **options))

    def write(self, *items, **options):
        verdicts = self.send(batch_of(items, **options)).verdicts
        return [plain(verdicts[each.id])["written"] for each in items]


@pytest.fixture
def table(postgres, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(definition=NOTES, columns=NOTE_COLUMNS, **options):
            return stack.enter_context(Table(postgres, tmp_path, definition, columns, options))

        yield make


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (item("bad", {"note": "a\0b"}), "U+0000"),
        (item("bad", {"doc": {"a": "\0"}}), "U+0000"),
        (item("b\0d", {"note": "x"}), "U+0000"),
        (item("bad", {"note": "x" * 21}), "too long"),
        (item("bad", b'{"note": "\\ud800"}'), "22P02"),
        (item("bad", b"[" * 200_000 + b"]" * 200_000), "54001"),
    ],
)
def test_a_bad_row_fails_alone_and_nothing_is_altered(table, bad, words):
    notes = table()
    good = [item(f"{n:02}", {"note": f"'; -- {n}"}) for n in range(99)]
    batch = batch_of([*good[:37], bad, *good[37:]])
    reply = notes.send(batch)
    assert fates(reply, batch) == {each.id: "succeeded" for each in good} | {bad.id: "failed"}
    assert words in reply.verdicts[bad.id].message
    assert notes.select("id, note") == [(f"{n:02}", f"'; -- {n}") for n in range(99)]


def test_a_units_rows_are_written_together_or_not_at_all(table):
    notes = table()
    batch = batch_of([item("a", {}, unit="u"), item("b", {}), item("c", {"note": "x" * 21}, unit="u")])
    assert fates(notes.send(batch), batch) == {"a": "failed", "b": "succeeded", "c": "failed"}
    assert notes.select("id") == [("b",)]


def test_one_key_twice_in_a_batch_ends_as_the_later_in_the_log(table):
    stock = table(STOCK, STOCK_COLUMNS)
    batch = batch_of({"1": {"sku": 7, "name": "a"}, "2": {"sku": 8}, "3": {"sku": "07", "name": "b"}})
    batch.entries.reverse()
    verdicts = stock.send(batch).verdicts
    assert [plain(verdicts[id_])["written"] for id_ in "123"] == [False, True, True]
    assert stock.select("sku, name") == [(7, "b"), (8, None)]


def test_a_late_call_never_replaces_a_newer_row(table):
    notes = table()
    assert notes.write(item("a", {"note": "new"}), item("b", {"note": "v2"}, version=2), first_offset=10) == [True] * 2
    assert notes.write(item("a", {"note": "old"}), first_offset=3) == [False]
    assert notes.write(item("b", {"note": "v1"}, version=1), first_offset=20) == [False]
    assert notes.select("id, note") == [("a", "new"), ("b", "v2")]
    assert notes.write(item("a", {"note": "new"}), item("b", {"note": "v3"}, version=3), first_offset=10) == [True] * 2


@pytest.mark.parametrize("move", [{"partition": 1}, {"topic_id": "recreated"}])
def test_offsets_of_another_log_do_not_hold_a_row_back(table, move):
    notes = table()
    notes.write(item("a", {"note": "before"}), first_offset=1000)
    notes.send(replace(batch_of({"a": {"note": "after"}}), **move))
    assert notes.select("note") == [("after",)]


def test_an_item_whose_age_the_table_cannot_record_is_refused(table):
    verdict = table(STOCK, STOCK_COLUMNS).send(batch_of([item("a", {"sku": 1}, version=2)])).verdicts["a"]
    assert 'needs the source "version"' in verdict.message


@pytest.mark.parametrize(
    ("options", "kept"), [({"version_column": "count"}, 9), ({"existing": "keep"}, 5), ({"existing": "replace"}, 1)]
)
def test_other_rules_for_a_row_that_exists(table, options, kept):
    stock = table(STOCK, STOCK_COLUMNS, **options)
    for counts in ([5, 9, 7], [1]):
        stock.write(*(item(str(count), {"sku": 1, "count": count}) for count in counts))
    assert stock.select("count") == [(kept,)]


def test_a_tenant_cannot_replace_anothers_row(table):
    notes = table(NOTES.replace("(tenant, id)", "(id)"))
    assert notes.write(item("a", {"note": "mine"})) == notes.write(item("a", {"note": "mine"})) == [True]
    verdict = notes.send(batch_of({"a": {"note": "theirs"}}, tenant="other", first_offset=5)).verdicts["a"]
    assert verdict.message == "The row with this key belongs to another tenant."
    assert notes.select("tenant, note") == [("acme", "mine")]


def test_values_keep_their_types_and_digits(table, postgres):
    postgres.query("CREATE DOMAIN short_code AS varchar(3)")
    definition = 'id text PRIMARY KEY, "A ""b""" numeric, tags text[], day date, code short_code, words tsvector'
    columns = {"id": "id", 'A "b"': "payload.it's.a\\b"} | {k: f"payload.{k}" for k in ("tags", "day", "code", "words")}
    things = table(definition, columns, existing="replace")
    good = (
        rb"""{"it's": {"a\\b": 0.12345678901234567890123}, "tags": ["x", "y,z"], "day": "2027-01-02", "code": "abc"}"""
    )
    batch = batch_of({"a": good, "long": {"code": "abcd"}, "vague": {"day": "01/02/2027"}, "odd": {"words": "'"}})
    assert list(fates(things.send(batch), batch).values()) == ["succeeded", "failed", "failed", "failed"]
    digits = Decimal("0.12345678901234567890123")
    assert things.select("*") == [("a", digits, ["x", "y,z"], datetime.date(2027, 1, 2), "abc", None)]


@pytest.mark.parametrize(
    ("definition", "options", "words"),
    [
        (NOTES, {"table": "nowhere"}, "does not exist"),
        (NOTES.replace("note ", "remark "), {}, "no column 'note'"),
        (NOTES.replace("position bigint", "position int"), {}, "must be a bigint"),
        (NOTES, {"key": ["id"]}, "no unique or exclusion constraint"),
        (NOTES + ", owner text NOT NULL", {}, '"owner"'),
    ],
)
def test_a_table_that_does_not_fit_is_the_operators_problem(table, definition, options, words):
    reply = table(definition, **options).send(batch_of({"a": {}}))
    assert (type(reply), reply.cause) == (Unavailable, "operator")
    assert words in reply.message


@pytest.mark.parametrize("password", ["wrong-secret", "wrong-secret@127.0.0.1:wrong-secret/x?"])
def test_a_refused_login_is_the_operators_problem_and_shows_no_secret(table, postgres, password):
    reply = table(url=postgres.url.replace(PASSWORD, password)).check_health()
    assert reply.cause == "operator"
    assert "wrong-secret" not in reply.message


def test_wrong_settings_are_named(table):
    with pytest.raises(TopologyError, match=r"payload\.note"):
        table(columns=OWN | {"note": "note"})
    with pytest.raises(TopologyError, match="replacing a newer one"):
        table(columns={"id": "id"})


def test_an_outage_blames_no_item_and_ends_by_itself(table, postgres):
    notes = table()
    assert isinstance(notes.check_health(), Answered)
    postgres.stop()
    try:
        assert isinstance(notes.send(batch_of({"a": {}})), Lost | Unavailable)
        assert notes.send(batch_of({"a": {}})).cause == notes.check_health().cause == "outage"
    finally:
        postgres.start()
    assert notes.write(item("a", {})) == [True]


@pytest.mark.parametrize("end", ["terminated", "cancelled"])
def test_a_call_that_is_cut_off_is_in_doubt_and_frees_its_connection(table, postgres, end):
    notes = table(concurrency=1)
    notes.check_health()

    async def cut_off():
        other = await asyncpg.connect(postgres.url)
        await other.execute(f"BEGIN; LOCK {notes.name}")
        call = asyncio.create_task(notes.destination.send(batch_of({"a": {}})))
        while not (waiter := await other.fetchval("SELECT pid FROM pg_locks WHERE NOT granted")):
            await asyncio.sleep(0.01)
        if end == "terminated":
            await other.execute("SELECT pg_terminate_backend($1)", waiter)
        else:
            call.cancel()
        await asyncio.wait([call])
        await other.close()
        return call.cancelled() or isinstance(call.result(), Lost)

    assert notes.run(cut_off())
    assert notes.write(item("a", {})) == [True]


def test_overlapping_batches_in_opposite_orders_do_not_deadlock(table):
    notes = table()
    ids = [str(n) for n in range(300)]
    batches = [batch_of(ids[:: (-1) ** turn], first_offset=turn * 300) for turn in range(12)]

    async def together():
        return await asyncio.gather(*map(notes.destination.send, batches))

    for reply, batch in zip(notes.run(together()), batches, strict=True):
        assert set(fates(reply, batch).values()) == {"succeeded"}


def stock_csv(counts):
    return b"sku;name;count\r\n" + "".join(f'{n};"a;\n{n}";{count}\r\n' for n, count in enumerate(counts)).encode()


def test_a_files_rows_arrive_once_however_often_it_is_sent(table):
    stock = table(STOCK, STOCK_COLUMNS)
    for _ in range(2):
        result = plain(stock.load("a.csv", stock_csv(["", *range(1, 200)])))
        assert result["rows"] == sum(each["written"] for each in result["results"]) == 200
    assert stock.select("sku, name, count") == [(n, f"a;\n{n}", n or None) for n in range(200)]
    plain(stock.load("a.jsonl", b'{"sku": 1, "count": 5}\n{"sku": 1, "count": 6}\n', first_offset=1))
    assert stock.select("sku, count")[1] == (1, 6)


def test_a_files_bad_rows_fail_alone_and_the_outcome_names_them(table):
    stock = table(STOCK, STOCK_COLUMNS)
    verdict = stock.load("a.csv", stock_csv({3: "many", 150: -1}.get(n, n) for n in range(200)))
    assert verdict.code == "rows_refused"
    assert verdict.message.startswith("2 of 5 segment(s) had rows refused")
    assert 'Row 4: PostgreSQL refused the row: invalid input syntax for type integer: "many"' in verdict.message
    assert stock.select("sku") == [(n,) for n in range(200) if n not in (3, 150)]


def test_a_file_that_does_not_suit_the_table_stops(table):
    stock = table(STOCK, STOCK_COLUMNS, max_bad_rows=2)
    assert "stopped at row 3" in stock.load("a.csv", stock_csv([-1] * 200)).message
    assert "no column 'count'" in stock.load("a.csv", b"sku,name,Count\n1,a,1\n").message
    assert "would all have one key" in table().load("a.csv", b"note,doc\na,1\nb,2\n").message
    assert stock.select("sku") == []


def test_rows_with_no_key_of_their_own_are_numbered_across_segments(table):
    lines = table(
        "id text, line int, doc jsonb, position bigint, PRIMARY KEY (id, line)",
        {"id": "id", "line": "row", "doc": "payload", "position": "position"},
    )
    plain(lines.load("a.csv", stock_csv(range(200))))
    assert lines.select("line, doc ->> 'count'") == [(n + 1, str(n)) for n in range(200)]
