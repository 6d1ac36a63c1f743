import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from batchgate.store import open_store
from tests.support import forged
from tests.support.project import BATCHGATE
from tests.support.waiting import wait_until

GOOD = '{"tenant": "acme", "id": "1", "payload": {"n": 1.50}}\n{"id": "2", "payload": "é"}\n'


@pytest.fixture
def p(project):
    return project(forged.IDLE_TOPOLOGY)


def published(p):
    return sorted((record.key().decode(), record.value().decode()) for record in p.read(p.names.items))


def saved(p, name, text):
    (p.folder / name).write_text(text, encoding="utf-8")
    return p.folder / name


def on_a_terminal(p, command, *arguments):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*BATCHGATE, command, p.path, *arguments], stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return shown.decode()


def test_a_file_and_a_pipe_are_published_by_tenant(p):
    report = json.loads(p.cli("send", saved(p, "a.jsonl", GOOD), "--tenant", "other", "--json").stdout)
    done = p.cli("send", "-", input="tenant,id,payload,prority\nglobex,3,text,1\n")

    assert report == {"topic": p.names.items, "dry_run": False, "items": 2, "ignored": []}
    assert "did you mean 'priority'" in done.stderr
    assert published(p) == [
        ("acme", '{"id":"1","payload":{"n": 1.50}}'),
        ("globex", '{"id":"3","payload":"text"}'),
        ("other", '{"id":"2","payload":"é"}'),
    ]


def test_a_bad_line_stops_a_whole_file_and_says_how_far_a_pipe_got(p):
    text = GOOD + '{"id": "3", "payload": 1, "class": "absent"}\n'
    from_file = p.cli("send", saved(p, "a.jsonl", text), "--tenant", "t", check=False)
    assert (from_file.returncode, published(p)) == (1, [])
    assert "Line 3: The topology has no class 'absent'" in from_file.stderr
    assert "Nothing was sent" in from_file.stderr

    from_pipe = p.cli("send", "-", input=text, check=False)
    assert (from_pipe.returncode, len(published(p))) == (1, 1)
    assert "Line 2: it names no tenant" in from_pipe.stderr
    assert "Items sent before that: 1, up to line 1" in from_pipe.stderr


def test_a_pipe_is_published_before_it_ends(p):
    with subprocess.Popen(
        [*BATCHGATE, "send", p.path, "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as sender:
        sender.stdin.write(GOOD.splitlines(keepends=True)[0].encode())
        sender.stdin.flush()
        wait_until(lambda: published(p), "the first line")
    assert sender.returncode == 0


def test_large_payloads_and_whole_files_go_to_the_store(project, tmp_path):
    (tmp_path / "store").mkdir()
    p = project(forged.IDLE_TOPOLOGY + '[store]\nurl = "store"\n')
    payload = json.dumps("x" * 2_000_000)
    large = saved(p, "large.jsonl", f'{{"id": "large", "payload": {payload}}}')
    p.cli("send", large, "--tenant", "acme", "--dry-run")
    assert not list((tmp_path / "store").iterdir())

    p.cli("send", large, "--tenant", "acme")
    p.cli("send", saved(p, "rows.csv", "a,b\n1,2\n"), "--tenant", "acme", "--by-ref")

    store = open_store(p.topology)
    stored = {item["id"]: store.get("acme", item["ref"]) for item in (json.loads(value) for _, value in published(p))}
    assert stored == {"large": payload.encode(), "rows.csv": b"a,b\n1,2\n"}


def test_events_of_the_users_own_shape_are_checked_and_sent_as_they_are(project):
    p = project(forged.IDLE_TOPOLOGY + '[source.fields]\nid = "order.number"\ntenant = "org"\n')
    event = '{"org": "acme", "order": {"number": "7"}}'
    done = p.cli("send", "-", input=f'{event}\n{{"order": {{"number": "8"}}}}\n', check=False)
    assert published(p) == [("acme", event)]
    assert "Line 2: " in done.stderr


def test_tail_filters_and_ends_for_scripts(p):
    forged.outcomes(p, [0, 1, 2], result={"n": 1})
    forged.outcomes(p, [3], status="failed")
    forged.outcomes(p, [4], tenant="globex", status="failed")

    def ids(done):
        return [json.loads(line)["id"] for line in done.stdout.splitlines()]

    assert ids(p.cli("tail", "--to-end", "--json", "--status", "failed", "--tenant", "acme")) == ["i3"]
    assert ids(p.cli("tail", "--from-start", "--json", "-n", "2")) == ["i0", "i1"]
    late = p.cli("tail", "--json", "-n", "1", "--timeout", "100ms", check=False)
    assert (late.returncode, ids(late)) == (1, [])


def test_tail_follows_new_outcomes(p):
    forged.outcomes(p, [0])
    follower = p.start("tail", "--from-start", "-n", "2")
    wait_until(lambda: "i0" in follower.output(), "the old outcome")
    forged.outcomes(p, [7], partition=1, result="new")
    assert follower.wait(90) == 0
    assert 'acme  i7  "new"' in follower.output()


@pytest.mark.parametrize("arguments", [("tail", "--to-end"), ("tail", "--to-end", "--json"), ("audit",)])
def test_other_peoples_text_cannot_drive_the_terminal(p, arguments):
    forged.outcomes(p, [0], tenant="evil\x1b]0;title\x07\x9b\u202e")
    shown = on_a_terminal(p, *arguments)
    assert r"evil\u001b]0;title\u0007\u009b\u202e" in shown
    assert not {"\x07", "\x9b", "\u202e"} & set(shown)
