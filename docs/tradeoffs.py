"""Draws tradeoffs.png, clean against robust accuracy, from the report.json files that are named. It needs matplotlib."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot

PANELS = {
    ("transfer", "pgd 8/255"): "transfer: PGD at 8/255",
    ("classifier", "pgd 4/255"): "classifier: PGD at 4/255",
    ("classifier", "aware 4/255"): "classifier: aware at 4/255",
    ("adaptive", "pgd 4/255"): "adaptive: PGD at 4/255",
}


def main() -> None:
    """Where reports overlap, the figure from the most images counts."""
    rows = [row for path in sys.argv[1:] for row in json.loads(Path(path).read_text())["results"]]
    points = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row["images"]):
        points[row["threat"], row["title"].split(",")[0]][row["purifier"]] = row
    clean = points[None, "clean"]
    figure, panels = pyplot.subplots(2, 2, figsize=(9, 7), sharex=True, sharey=True, layout="constrained")
    for panel, (attack, title) in zip(panels.flat, PANELS.items(), strict=True):
        for index, name in enumerate(clean):
            if row := points[attack].get(name):
                y, (low, high) = 100 * row["accuracy"], (100 * bound for bound in row["ci95"])
                marker = "o" if name.startswith(("pix2pix", "diffusion")) else "x"
                style = {"fmt": marker, "color": f"C{index}", "elinewidth": 0.7, "label": name}
                panel.errorbar(100 * clean[name]["accuracy"], y, [[y - low], [high - y]], **style)
        panel.set(title=title, ylim=(-3, 100))
        panel.grid(alpha=0.25)
    figure.legend(*panels[0, 1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel("Clean accuracy, %")
    figure.supylabel("Accuracy under attack, %, with its 95% interval")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
