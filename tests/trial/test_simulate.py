import json
import time

import msgspec
import pytest
from click.testing import CliRunner

from batchgate.cli import main
from batchgate.topology.load import load_topology
from batchgate.trial.model import Model
from batchgate.trial.run import Trial, play
from batchgate.trial.traffic import generate
from tests.support import forged
from tests.support.browser import open_page

HEAD = 'name = "t"\n[kafka]\n"bootstrap.servers" = "127.0.0.1:9"\n[source]\npartitions = 1\n'
HTTP = '[destination]\nkind = "http"\nurl = "${NOT_SET}"\n'
STEADY = "time\n" + "".join(f"{number / 100}\n" for number in range(200))
"""100 items a second."""


@pytest.fixture
def run(tmp_path):
    def run(command, policy, *arguments, trace=None, status=0):
        (tmp_path / "t.toml").write_text(HEAD + policy)
        (tmp_path / "trace.csv").write_text(trace or "")
        words = [command, tmp_path / "t.toml", *([tmp_path / "trace.csv"] if trace else []), *arguments]
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return run


def effects(result):
    return {limit["setting"]: limit["effect"] for limit in result["limits"]}


def test_the_figures_follow_from_the_policy_the_prices_and_the_destination(run):
    policy = HTTP + '[batch]\nmax_items = 10\nmax_wait = "1s"\n[cost]\nper_call = 2\nper_weight = 0.5\n'
    result = run("simulate", policy, "--fixed", "300ms", "--per-item", "0ms", "--json", trace=STEADY)["result"]

    figures = result["policy"]
    assert (figures["valid"], figures["calls"], figures["close_reasons"]) == (200, 20, {"count": 20})
    assert figures["cost_per_valid"] == pytest.approx(0.7)
    # The first item of a batch waits for nine more, an intent, the call and a commit.
    assert figures["latency"]["max"] == pytest.approx(0.09 + 0.01 + 0.3 + 0.01, abs=0.025)
    assert effects(result) == {
        "[batch] max_items": "binds",
        "[batch] max_wait": "nothing",
        "[batch] max_bytes": "nothing",
        "[destination] concurrency": "nothing",
        "[heavy]": "nothing",
    }


@pytest.mark.parametrize(
    ("policy", "setting"),
    [
        ("", "[batch] max_wait"),
        ("[classes.default]\nmax_weight = 2\n", "[classes.default] max_weight"),
        ("concurrency = 1\n[batch]\nmax_items = 2\n", "[destination] concurrency"),
        ('[budget]\nitems = "20/s"\n', "[budget]"),
    ],
)
def test_the_limit_that_binds_is_named(run, policy, setting):
    assert effects(run("simulate", HTTP + policy, "--json", trace=STEADY)["result"])[setting] == "binds"


def test_the_policy_saves_deadlines_that_fifo_misses(run):
    trace = "time,slack\n" + "0,\n" * 100 + "0.1,1\n" * 5
    result = run(
        "simulate", HTTP + "concurrency = 1\n[batch]\nmax_items = 5\n", "--fixed", "0.1s", "--json", trace=trace
    )
    assert [result["result"][side]["deadlines_met"] for side in ("policy", "fifo")] == [5, 0]


def test_generated_traffic_follows_its_seed(run):
    first, again, other = (
        run("simulate", HTTP, "--duration", "1s", "--weight", 50, "--jitter", 0.3, "--seed", seed) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_each_case_of_the_matrix_does_what_it_says(run):
    report = run("simulate", HTTP + '[batch]\nmax_items = 20\nmax_wait = "1s"\n', "--matrix", "--json", trace=STEADY)
    cases = {case["name"]: case["policy"] for case in report["matrix"]}
    usual = report["result"]["policy"]

    assert len(cases) == 14
    assert not any(figures["unfinished"] for figures in cases.values())
    assert [figures["mean_batch"] for figures in list(cases.values())[:4]] == [1, 2, 10, 20]
    assert cases["light uniform items"]["valid"] == 200
    assert cases["light and heavy mixed"]["diverted"] == 4
    assert cases["first item near its deadline"]["deadlines_met"] == 2
    assert cases["slow destination"]["latency"]["max"] > usual["latency"]["max"] + 0.4
    assert cases["one failure mid-batch"]["statuses"] == {"succeeded": 199, "failed": 1}
    assert cases["lost confirmation"]["uncertain"] == 20
    assert cases["killed worker"]["uncertain"] >= 20
    assert cases["ordered queue"]["latency"]["max"] > usual["latency"]["max"]
    assert cases["low volume"]["close_reasons"] == {"time": 100}
    assert cases["burst"]["items_per_second"] > 5 * usual["items_per_second"]


def test_an_idempotent_destination_gets_repeats_in_place_of_uncertain_items(run):
    report = run("simulate", HTTP + "idempotent = true\n", "--matrix", "--limit", 40, "--json", trace=STEADY)
    for case in report["matrix"]:
        if case["name"] in ("lost confirmation", "killed worker"):
            assert (case["policy"]["valid"], case["policy"]["repeats"] > 0) == (40, True)


def test_the_page_stands_alone_and_keeps_text_as_text(run, tmp_path):
    hostile = "<img src=//127.0.0.1:9/x>"
    shown = run("simulate", HTTP, "--matrix", "--html", tmp_path / "r.html", trace=f"time,{hostile}\n0,a\n0.1,b\n")
    assert "killed worker" in shown

    with open_page(viewport={"width": 400, "height": 800}) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        assert hostile in page.inner_text("dl")
        assert page.get_by_role("img").count() == 5
        page.get_by_text("burst", exact=True).last.click()
        assert page.get_by_role("img").count() == 8
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert len(requests) == 1


def test_tune_finds_the_longest_window_that_the_goal_allows_and_prints_it(run, tmp_path):
    trace = "time\n" + "".join(f"{number / 50}\n" for number in range(600))
    tuning = run("tune", HTTP, "--p99", "1s", "--fixed", "200ms", "--json", trace=trace)

    held_out = tuning["tuned"]["held_out"]
    assert (tuning["met"], tuning["tuned"]["searched"]["items"], held_out["items"]) == (True, 360, 240)
    assert (tuning["limits"]["max_items"], tuning["limits"]["concurrency"]) == (100, 16)
    assert 0.8 < held_out["latency"]["p99"] <= 1
    assert held_out["cost_per_valid"] < tuning["current"]["held_out"]["cost_per_valid"] / 5

    (tmp_path / "tuned.toml").write_text(HEAD + tuning["toml"] + 'kind = "http"\n')
    batch = load_topology(tmp_path / "tuned.toml", destination=False).batch
    assert (batch.max_items, batch.max_wait * 1000) == (tuning["limits"]["max_items"], tuning["limits"]["max_wait_ms"])


def test_tune_meets_a_goal_for_deadlines(run):
    tuning = run("tune", HTTP, "--deadlines", 99, "--deadline", "800ms", "--json", trace=STEADY)
    assert tuning["tuned"]["held_out"]["deadlines_met"] == 80
    assert tuning["tuned"]["held_out"]["calls"] < tuning["current"]["held_out"]["calls"] / 3


def test_tune_fails_when_the_goal_is_out_of_reach_or_the_held_out_part_differs(run):
    assert "No limits that were tried" in run("tune", HTTP, "--p99", "0.1s", "--fixed", "1s", trace=STEADY, status=1)
    heavier = "time,weight\n" + "".join(f"{number / 100},{1 if number < 120 else 500}\n" for number in range(200))
    shown = run("tune", HTTP, "--p99", "0.5s", "--per-weight", "1ms", trace=heavier, status=1)
    assert "but not on the held-out part" in shown


@pytest.mark.parametrize(
    "arguments",
    [
        ("tune",),
        ("tune", "--deadlines", "0.99"),
        ("simulate", "--rate", "nan"),
        ("simulate", "--rate", "5", "--sample", "5"),
    ],
)
def test_wrong_usage_is_refused(run, arguments):
    assert "Error: " in run(arguments[0], HTTP, *arguments[1:], status=2)


def test_a_live_topic_gives_the_traffic_and_its_batch_events_the_destination(project):
    p = project(forged.IDLE_TOPOLOGY)
    start = int(time.time() * 1000) - 60_000
    for number in range(100):
        value = json.dumps({"id": str(number), "payload": "x", "deadline": start + 100 * number + 5000})
        p.producer.produce(p.names.items, value, f"t{number % 3}", timestamp=start + 100 * number)
    arrivals = list(generate(rate=100, seconds=3, tenants=2, weight=None, size=10, seed=0))
    for event in play(Trial(topology=p.topology, arrivals=arrivals, model=Model(fixed=0.3, per_item=0.02))).batches:
        p.produce(event.tenant, msgspec.json.encode(event), topic=p.names.batches)
    p.flush()

    report = json.loads(p.cli("simulate", "--sample", 41, "--fit", "--json").stdout)

    setup = report["setup"]
    assert (setup["items"], setup["tenants"], setup["seconds"]) == (41, 3, pytest.approx(4, abs=1e-3))
    assert (setup["model"]["fixed"], setup["model"]["per_item"]) == pytest.approx((0.3, 0.02), rel=0.02)
    assert report["result"]["policy"]["deadlines_met"] == 41
