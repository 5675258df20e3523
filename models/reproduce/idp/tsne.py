"""The paper's t-SNE figure, and its distances and inertias."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from pixrinse.models.evaluation.report.embedding import embed
from pixrinse.models.evaluation.report.page import COLOURS, fit_to_square
from pixrinse.models.reproduce.data import CLASSES
from pixrinse.models.reproduce.idp.report import TITLES, Measurements
from pixrinse.models.reproduce.tables import Cells, Table
from pixrinse.models.system.files import replacing

IMAGES = 200
FIGURE = """{% from "charts.html" import scatter_plot %}
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {{ 210 * columns + 10 }} {{ 230 * rows | length + 10 }}">
<style>.grid { fill: none; stroke: #ccc } text { font: 10px sans-serif }</style>
<rect width="100%" height="100%" fill="white"/>
{% for attack, panels in rows.items() %}{% set top = 230 * loop.index0 %}
{% for name, points in panels.items() %}{% set left = 10 + 210 * loop.index0 %}
<text x="{{ left }}" y="{{ top + 24 }}">{{ attack }}: {{ name }}</text>
<svg x="{{ left }}" y="{{ top + 30 }}" width="200" height="200">
{{ scatter_plot(points, labels, classes, colours) }}</svg>
{% endfor %}{% endfor %}
</svg>"""


def draw_tsne(measured: Measurements, defences: Sequence[str], path: Path) -> Table:
    labels, stock = measured.test.labels[:IMAGES].tolist(), measured.logits["undefended"]
    panels: dict[str, dict[str, list[list[float]]]] = {}
    rows: dict[str, Cells] = {}
    for attack in measured.attacked:
        groups = {"Original": stock["clean"], "Attacked": stock[attack]}
        groups |= {TITLES[name]: measured.logits[name][attack] for name in defences}
        features = {name: logits[:IMAGES].cpu().numpy() for name, logits in groups.items()}
        clusters = embed(features, labels, measured.plan.seed)
        rows[attack] = {c.name: f"{c.centroid_distance:.1f} / {c.inertia or 0:.1f}" for c in clusters}
        panels[attack] = dict(zip(groups, fit_to_square(clusters), strict=True))
    templates = FileSystemLoader(str(files("pixrinse.models.evaluation.report") / "templates"))
    figure = Environment(loader=templates, autoescape=True, trim_blocks=True).from_string(FIGURE)
    with replacing(path) as draft:
        options = {"labels": labels, "classes": list(range(CLASSES)), "colours": COLOURS}
        draft.write_text(figure.render(options, rows=panels, columns=2 + len(defences)), "utf-8")
    return Table(
        title=measured.title("t-SNE"),
        note=f"Of the logits for {len(labels)} images: how far each class's centroid lies from its originals', and "
        "then the average cluster inertia. Lower is better. The units compare only within a row.",
        rows=rows,
    )
