"""Draws docs/engine.svg from what `scripts/bench engine --save FOLDER` wrote: `python -m bench.plot FOLDER`."""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

NAMES = {
    "batchgate": "batchgate",
    "batchgate_idempotent": "batchgate, idempotent",
    "arroyo": "Arroyo",
    "quix": "Quix Streams",
    "faust": "Faust",
    "kafka_streams": "Kafka Streams (Java)",
}

figures = json.loads(Path(sys.argv[1], "engine.json").read_text())
figure = Figure(figsize=(9, 2.8), layout="constrained")
for axes, form in zip(figure.subplots(1, 2, sharex=True, sharey=True), ("JSON", "Avro"), strict=True):
    rates = [figures.get(f"{form.lower()} {name} items_per_s", {"median": 0})["median"] / 1000 for name in NAMES]
    bars = axes.barh(
        list(NAMES.values()), rates, color=["#1f6feb" if "batchgate" in name else "#8c959f" for name in NAMES]
    )
    axes.bar_label(bars, [f"{rate:.0f}" if rate else "not run" for rate in rates], padding=3)
    axes.set(title=form, xlabel="thousand items a second", ylim=(len(NAMES) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
with rc_context({"svg.fonttype": "none", "svg.hashsalt": "engine"}):
    figure.savefig(Path(__file__).parents[1] / "docs" / "engine.svg", metadata={"Date": None})
