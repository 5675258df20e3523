"""A report as one HTML page, with no script and nothing to fetch."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pixrinse.models.datasets.previews import jpeg_url
from pixrinse.models.evaluation.records import Cluster, Report, Row
from pixrinse.models.evaluation.report.reporter import Exhibit
from pixrinse.models.evaluation.report.verdict import ATTACKERS
from pixrinse.models.evaluation.spec import Threat, show_size

COLOURS = ["#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288"]


@dataclass(frozen=True)
class Chart:
    title: str
    ticks: dict[float, str]
    lines: dict[str, list[Row]]  # By purifier. Each starts with the clean row, at an epsilon of zero.


def render(report: Report, gallery: list[Exhibit], class_names: list[str]) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": percent, "preview": jpeg_url}
    return environment.get_template("report.html").render(
        report=report,
        clean={row.purifier: row for row in report.results if row.attack == "clean"},
        attackers={threat: ATTACKERS.get(threat, threat) for threat in get_args(Threat)},
        findings={(finding.purifier, finding.threat): finding for finding in report.findings},
        colours=COLOURS,
        charts=_charts(report),
        scatter=fit_to_square(report.embedding.clusters) if report.embedding else None,
        gallery=gallery,
        class_names=class_names,
    )


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _charts(report: Report) -> list[Chart]:
    """One for each attack whose settings differ only in epsilon."""
    families: dict[str, list[Row]] = defaultdict(list)
    for row in report.results:
        if row.epsilon:
            rest = row.title.partition(", ")[2]
            families[", ".join(filter(None, [f"{row.threat} {row.attack}", row.norm, rest]))].append(row)
    charts = []
    for title, rows in families.items():
        rows.sort(key=lambda row: row.epsilon or 0)
        ticks = {r.epsilon: f"{r.epsilon:g}" if r.norm == "l2" else show_size(r.epsilon) for r in rows if r.epsilon}
        clean = (row for row in report.results if row.attack == "clean")
        lines = {first.purifier: [first, *(r for r in rows if r.purifier == first.purifier)] for first in clean}
        charts.append(Chart(title, {0: "0"} | ticks, lines))
    return charts


def fit_to_square(clusters: list[Cluster]) -> list[list[list[float]]]:
    """Every cluster's points, on the same axes, from 0 to 1."""
    points = np.array([cluster.points for cluster in clusters])
    points -= points.min((0, 1))
    fitted: list[list[list[float]]] = (points / max(points.max(), 1e-9)).round(3).tolist()
    return fitted
