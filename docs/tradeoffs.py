"""Draws tradeoffs.png, clean against robust accuracy, from the table of purifiers in results.md."""

from itertools import takewhile
from pathlib import Path

from matplotlib import pyplot

HERE = Path(__file__).parent
PANELS = ["transfer PGD 8", "classifier PGD 4", "classifier aware 4", "adaptive PGD 4"]


def figures() -> dict[str, dict[str, str]]:
    """Each purifier's cells, by their headings."""
    text = (HERE / "results.md").read_text()
    lines = takewhile(bool, text[text.index("| Purifier | Clean") :].splitlines())
    head, _, *rows = ([cell.strip(" *").replace("`", "") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows if "," not in row[0]}


def main() -> None:
    figure, panels = pyplot.subplots(2, 2, figsize=(9, 6.5), sharex=True, sharey=True, layout="constrained")
    for panel, attack in zip(panels.flat, PANELS, strict=True):
        for index, (name, row) in enumerate(figures().items()):
            if row[attack]:
                marker = "o" if name.startswith(("pix2pix", "diffusion")) else "x"
                panel.plot(float(row["Clean"]), float(row[attack]), marker, color=f"C{index}", ms=8, label=name)
        panel.set(title=f"{attack}/255", ylim=(-4, 100))
        panel.grid(alpha=0.25)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel("Clean accuracy, %")
    figure.supylabel("Accuracy under attack, %")
    figure.savefig(HERE / "tradeoffs.png", dpi=100)


if __name__ == "__main__":
    main()
