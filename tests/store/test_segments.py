import asyncio
import base64
import csv
import io
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from batchgate.core.replies import Answered, Failed, Lost, Refused, Succeeded, Unavailable, Unknown
from batchgate.core.traits import Appraisal, Traits
from batchgate.destinations.protocol import Destination
from batchgate.destinations.stored import StoredPayloads
from batchgate.records.item import Item
from batchgate.records.status import Error
from batchgate.store import MAX_INLINE_BYTES, Store
from batchgate.topology.schema import StoreSettings
from tests.support.calls import batch_of, item, plain
from tests.support.segments import file_batch, finish, step

NUMBERS = b"n,text\n" + b"".join(b"%d,row\n" % n for n in range(30))


class Recorder(Destination):
    def __init__(self, folder, segment=200, traits=None):
        self.traits = traits or Traits()
        self.store = folder and Store(StoreSettings(url=str(folder), segment=segment))
        self.wrapper = StoredPayloads(self, self.store)
        self.payloads, self.keys = [], []
        self.answer = None

    async def send(self, batch):
        self.payloads += [json.loads(bytes(entry.item.payload)) for entry in batch.entries]
        self.keys += map(batch.idempotency_key, batch.entries)
        if isinstance(self.answer, Lost | Refused):
            return self.answer
        return Answered({entry.item.id: self.answer for entry in batch.entries})

    confirm = send

    def call(self, batch):
        return asyncio.run((self.wrapper.confirm if batch.purpose == "confirm" else self.wrapper.send)(batch))

    def take(self, name, content):
        return finish(self.call, file_batch(self.store, name, content))

    def rows(self):
        return [row for payload in self.payloads for row in payload["rows"]]


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path / "store")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.text('a,;"\n\r é😀\u2028', max_size=6)] * 2), max_size=25),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    delimiter=st.sampled_from(",;\t"),
    segment=st.integers(130, 400),
)
def test_csv_is_cut_only_between_records(tmp_path_factory, rows, ending, delimiter, segment):
    rows = [(str(number), *cells) for number, cells in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, lineterminator=ending, delimiter=delimiter).writerows([("n", "a", "b"), *rows])
    recorder = Recorder(tmp_path_factory.mktemp("store"), segment)
    result = plain(recorder.take("a.csv", text.getvalue().encode()))
    assert [tuple(row.values()) for row in recorder.rows()] == rows
    assert (result["rows"], result["segments"]) == (len(rows), len(recorder.payloads))


@pytest.mark.parametrize(
    "saved",
    [
        b'\xef\xbb\xbf"sku",name\r\n1,5" pipe\r\n2,',
        b'sku;name\n1;"5"" pipe"\n2;\n',
        b'sku, name\n1, "5"" pipe"\n2, \n',
        b'sku, name\n1,  "5"" pipe"\n2,\n',
        b'sku, name\n1,5" pipe\n2, \n',
        b'sep=|\nsku|name\n1|5" pipe\n2|\n',
        b'Stock report\n\nsku,name\n\n1,5" pipe\n,\n2,\n\n',
        b'Stock report,,\n,,\n sku , name ,\n1,5" pipe,\n2,,\n',
        b'sku,name\n1,5" pipe\nsku,name\n2,\n',
        b'\xef\xbb\xbf"sku","name"\n1,5" pipe\n\xef\xbb\xbf"sku","name"\n2,\n',
    ],
)
def test_csv_as_people_save_it_gives_the_same_rows(recorder, saved):
    plain(recorder.take("a.csv", saved))
    assert recorder.rows() == [{"sku": "1", "name": '5" pipe'}, {"sku": "2", "name": ""}]


@pytest.mark.parametrize(
    ("name", "content", "code", "words"),
    [
        ("a.csv", "a,b\n1,é\n".encode("cp1252"), "ref_unreadable", "Line 2 of the stored file is not UTF-8"),
        ("a.csv", "a,b\n1,2\n".encode("utf-16-le"), "ref_unreadable", "UTF-16"),
        ("a.csv", b"a,b\n1,2\n1,2,3\n", "ref_unreadable", "Line 3 of the stored file has 3 cells"),
        ("a.csv", b"a,b\n1,2\n1", "ref_unreadable", "Line 3 of the stored file has 1 cells"),
        ("a.csv", b"a,b,c\nx,y,1\nTotal,,1\n", "ref_unreadable", "is a total"),
        ("a.csv", b"Stock, March\na,b,c\n1,2,3\n", "ref_unreadable", "the header at line 1 has 2. Remove any title"),
        (
            "a.csv",
            b"Part,,Stock\nsku,name,count\nA,bolt,3\n",
            "ref_unreadable",
            "Line 1 of the stored file is taken for the header",
        ),
        ("a.csv", b"sku,mass\n,kg\nA,1.5\nB,2\n", "ref_unreadable", "or like units"),
        ("a.csv", b"Stock,March 2027\nsku,count\nA,3\nB,4\n", "ref_unreadable", "looks like a header too"),
        ("a.csv", b"a,a\n1,2\n", "ref_unreadable", "'a' twice"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "ref_unreadable", "unclosed quote"),
        ("a.csv", b'a,b\n1,"2\n' + b"3,4\n" * 100, "too_large", "never closed"),
        ("a.jsonl", b'{"a":1}\n{"a":\n', "ref_unreadable", "Line 2"),
        ("a.jsonl", b"1" * 1000, "too_large", "line 1"),
        ("a.json", b'{"a":1},"more":1', "ref_unreadable", "not JSON"),
        ("a.json", b"1" * 1000, "too_large", "cannot be cut"),
    ],
)
def test_a_damaged_file_fails_with_its_cause(recorder, name, content, code, words):
    verdict = recorder.take(name, content)
    assert (verdict.code, recorder.payloads) == (code, [])
    assert words in verdict.message


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", b"word\nword\n", [{"word": "word"}]),
        ("a.csv", b",a\nx,y\nz,1\n", [{"column_1": "x", "a": "y"}, {"column_1": "z", "a": "1"}]),
        ("a.csv", b"a,,c\nx,y,1\n", [{"a": "x", "column_2": "y", "c": "1"}]),
        ("a.csv", b"a,b\nx, y\n", [{"a": "x", "b": " y"}]),
        ("a.csv", b"a,b\nx,N/A\nx,1\nx,2\n", [{"a": "x", "b": b} for b in ("N/A", "1", "2")]),
        ("a.csv", b"a,b\n1,many\n1,1\n1,2\n", [{"a": "1", "b": b} for b in ("many", "1", "2")]),
        ("a.jsonl", b"\xef\xbb\xbf1\n\xef\xbb\xbf2\n", [1, 2]),
    ],
)
def test_records_that_resemble_a_header_or_follow_a_seam_are_kept(recorder, name, content, rows):
    plain(recorder.take(name, content))
    assert recorder.rows() == rows


def test_each_format_arrives_whole(tmp_path):
    def payloads(name, content):
        recorder = Recorder(tmp_path)
        plain(recorder.take(name, content))
        return recorder.payloads

    lines = "".join(f'{{"n": {n}, "é": "\\n"}}\r\n\n' for n in range(40))
    assert [row["n"] for each in payloads("a.jsonl", lines.encode()) for row in each["rows"]] == list(range(40))
    assert "".join(each["text"] for each in payloads("a.txt", lines.encode())) == lines
    assert b"".join(base64.b64decode(each["base64"]) for each in payloads("a.pdf", bytes(range(256)))) == bytes(
        range(256)
    )
    assert payloads("a.json", b'\xef\xbb\xbf {"a": [1]}\n') == [{"a": [1]}]
    assert [each["rows"] for each in payloads("empty.csv", b"")] == [[]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(lines=st.lists(st.tuples(st.text('ab"\1é', max_size=8), st.sampled_from(["\n", "\r\n", "x\r"])), max_size=120))
def test_a_segment_of_text_holds_as_many_whole_lines_as_fit(tmp_path_factory, lines):
    recorder = Recorder(tmp_path_factory.mktemp("store"), segment=300)
    lines = ["-" + "".join(parts) for parts in lines]
    result = plain(recorder.take("a.txt", b"\xef\xbb\xbf" + "".join(lines).encode() + b"end"))
    expected = [["", 1]]
    for number, line in enumerate([*lines, "end"], 1):
        if len('{"text":') + len(json.dumps(expected[-1][0] + line, ensure_ascii=False).encode()) - 1 > 300:
            expected.append(["", number])
        expected[-1][0] += line
    assert [[each["text"], each["segment"]["first_row"]] for each in recorder.payloads] == expected
    assert result["rows"] == len(lines) + 1


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_text_that_is_not_utf_8_is_refused_by_its_line(tmp_path, ending):
    text = ending.join([b"fine"] * 6 + [b"caf\xe9"] + [b"fine"] * 5) + b"\n"
    assert "Line 7 of the stored file is not UTF-8" in Recorder(tmp_path, segment=9000).take("a.txt", text).message


def test_segments_are_labelled_and_a_repeat_keeps_its_key(recorder):
    _, second = step(recorder.call, file_batch(recorder.store, "a.csv", NUMBERS))
    step(recorder.call, second)
    finish(recorder.call, second)
    labels = [payload["segment"] for payload in recorder.payloads]
    assert [(each["index"], each["first_row"], each["last"]) for each in labels] == [
        *[(0, 1, False), (1, 9, False), (1, 9, False), (2, 17, False), (3, 25, True)]
    ]
    assert recorder.keys[1] == recorder.keys[2]
    assert len(set(recorder.keys)) == 4


@pytest.mark.parametrize("code", ["ref_changed", "ref_missing"])
def test_a_file_that_changes_midway_fails_without_denying_what_was_applied(recorder, tmp_path, code):
    _, second = step(recorder.call, file_batch(recorder.store, "a.csv", NUMBERS))
    (tmp_path / "store/acme/a.csv").rename(tmp_path / "old")
    if code == "ref_changed":
        recorder.store.put("acme", "a.csv", NUMBERS.upper())
    verdict = finish(recorder.call, second)
    assert verdict.code == code
    assert verdict.message.startswith("1 segment(s) were applied and stay so (8 rows")
    assert isinstance(finish(recorder.call, replace(second, purpose="confirm")), Unknown)


@pytest.mark.parametrize("answer", [Failed("no"), Refused("no"), Lost("no"), Unknown("no")])
def test_bad_news_about_a_segment_tells_of_the_earlier_ones(recorder, answer):
    _, second = step(recorder.call, file_batch(recorder.store, "a.csv", NUMBERS))
    recorder.answer = answer
    verdict = finish(recorder.call, second)
    assert type(verdict) is type(answer)
    assert verdict.message.startswith("1 segment(s) were applied")


def test_a_confirmed_segment_moves_the_file_on(recorder):
    batch = file_batch(recorder.store, "a.csv", NUMBERS)
    assert step(recorder.call, replace(batch, purpose="confirm"))[0] == step(recorder.call, batch)[0]
    assert recorder.keys[0] == recorder.keys[1]


def test_a_wrong_size_no_store_and_an_outage_are_told_apart(recorder, tmp_path):
    ref = recorder.store.put("acme", "a.csv", NUMBERS)
    assert finish(recorder.call, batch_of([Item("file", ref=ref, size=7)])).code == "ref_changed"
    batch = batch_of([Item("file", ref=ref)])
    assert finish(Recorder(None).call, batch).code == "no_store"
    shutil.rmtree(tmp_path / "store")
    assert isinstance(finish(recorder.call, batch), Unavailable)


def test_a_unit_travels_in_one_call_or_not_at_all(recorder):
    small, large = recorder.store.put("acme", "a.json", b"1"), recorder.store.put("acme", "b.csv", NUMBERS)
    assert recorder.call(batch_of([Item("a", ref=small), item("b", 2)])).verdicts == {"a": None, "b": None}
    verdicts = recorder.call(batch_of([Item("a", ref=large), item("b", 2)])).verdicts
    assert [verdict.code for verdict in verdicts.values()] == ["too_large"] * 2
    assert recorder.payloads == [1, 2]


def test_a_stored_payload_is_appraised_once_it_is_read(tmp_path):
    traits = Traits(appraise=lambda item: Appraisal(1, problem=Error("invalid", "empty") if item.payload else None))
    recorder = Recorder(tmp_path, traits=traits)
    assert recorder.wrapper.traits.appraise(Item("a", ref="acme/a.json")).problem is None
    assert (recorder.take("a.json", b'""'), recorder.payloads) == (Failed("empty", "invalid"), [])


def test_segments_results_move_to_the_store_so_that_progress_stays_small(recorder):
    recorder.answer = 7
    assert plain(recorder.take("a.csv", NUMBERS)) == {"segments": 4, "rows": 30, "results": [7] * 4}
    recorder.answer = "r" * 900
    result = plain(recorder.take("a.csv", NUMBERS))
    stored = [json.loads(recorder.store.get("acme", f"{result['results_ref']}/{index}.json")) for index in range(4)]
    assert (stored, result["results_lost"]) == ([recorder.answer] * 4, 0)


def test_a_large_result_is_stored_and_a_failing_store_does_not_undo_the_success(recorder, tmp_path):
    large = "r" * MAX_INLINE_BYTES
    recorder.answer = Succeeded(large, weight=3)
    verdict = recorder.call(batch_of({"a": 1})).verdicts["a"]
    assert (json.loads(recorder.store.get("acme", verdict.result["ref"])), verdict.weight) == (large, 3)
    shutil.rmtree(tmp_path / "store")
    (tmp_path / "store").touch()
    assert recorder.call(batch_of({"a": 1})).verdicts["a"] == recorder.answer
