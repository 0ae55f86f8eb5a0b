"""metrics.csv, summary.json and report.html."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..io.output_folder import OutputFolder
from ..io.tables import format_table
from .metrics import METRICS
from .overlay import PREDICTION_COLOUR, REFERENCE_COLOUR
from .summary import ScoredCase, figure, interval_text, summarise, summary_lines

MOST_OVERLAYS = 120
CURVES = {"train_loss": "Training loss", "val_dice": "Validation Dice"}
CHART_WIDTH, CHART_HEIGHT = 400, 160

type History = Sequence[Mapping[str, Any]]


def learning_curves(history: History) -> list[dict[str, Any]]:
    curves = []
    for column, title in CURVES.items():
        if points := [(row["epoch"], row[column]) for row in history if row[column] is not None]:
            epochs, values = np.array(points).T
            last, low, span = history[-1]["epoch"], values.min(), np.ptp(values) or 1
            across = (epochs - 1) / max(1, last - 1) * CHART_WIDTH
            down = (1 - (values - low) / span) * CHART_HEIGHT
            ticks = [((1 - share) * CHART_HEIGHT, f"{low + share * span:.3f}") for share in (0, 0.5, 1)]
            placed = np.stack([across, down], 1).round(1).tolist()
            curves.append({"title": title, "points": placed, "ticks": ticks, "epochs": last})
    return curves


def render_report(
    title: str, summary: Mapping[str, Any], cases: Sequence[ScoredCase], labels: Mapping[int, str], history: History
) -> str:
    def dice(case: ScoredCase) -> list[tuple[str, Any]]:
        return [(name, case.score(label).values()["dice"]) for label, name in labels.items()]

    worst = sorted(cases, key=lambda case: sum(value for _, value in dice(case)))[:MOST_OVERLAYS]
    source = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        summary=summary,
        metrics=METRICS,
        curves=learning_curves(history),
        cases=[{"name": case.name, "dice": dice(case), "jpeg": b64encode(case.overlay).decode()} for case in worst],
        reference_colour=REFERENCE_COLOUR,
        prediction_colour=PREDICTION_COLOUR,
        figure=figure,
        interval_text=interval_text,
    )


def write_scores(
    folder: Path,
    title: str,
    cases: Sequence[ScoredCase],
    labels: Mapping[int, str],
    tolerance: float,
    notes: Sequence[str],
    history: History = (),
    **facts: Any,
) -> dict[str, Any]:
    """Write the three files, print the scores, and return the summary, to which `facts` are added."""
    summary = {**summarise(cases, labels, tolerance), **facts, "notes": list(notes)}
    rows = (
        {"case": case.name, "label": name, **case.score(label).values()}
        for case in cases
        for label, name in labels.items()
    )
    page = render_report(title, summary, cases, labels, history)
    output = OutputFolder(folder)
    with output.locked():
        output.write_beside("metrics.csv", format_table(("case", "label", *METRICS), rows))
        output.write_beside("summary.json", json.dumps(summary, indent=2).encode())
        report = output.write_beside("report.html", page.encode(errors="backslashreplace"))
    print(*summary_lines(summary), f"Report: {report}", sep="\n")
    return summary
