"""Draws tradeoffs.png, clean against robust accuracy, from the tables in results.md and hardening.md."""

from itertools import takewhile
from pathlib import Path

from matplotlib import pyplot

HERE = Path(__file__).parent
PANELS = ["transfer PGD 8", "classifier PGD 4", "classifier aware 4", "adaptive PGD 4"]


def table(page: str, start: str) -> dict[str, dict[str, str]]:
    """The cells of each row, by their headings. `start` is how the table's first line starts."""
    text = (HERE / page).read_text()
    lines = takewhile(bool, text[text.index(start) :].splitlines())
    head, _, *rows = ([cell.strip(" *").replace("`", "") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def main() -> None:
    figure, panels = pyplot.subplots(2, 2, figsize=(10, 6.5), sharex=True, sharey=True, layout="constrained")
    for panel, attack in zip(panels.flat, PANELS, strict=True):
        for index, (name, row) in enumerate(table("results.md", "| Purifier | Clean").items()):
            if row[attack]:
                marker = "o" if name.startswith(("pix2pix", "diffusion")) else "x"
                panel.plot(float(row["Clean"]), float(row[attack]), marker, color=f"C{index}", ms=8, label=name)
        panel.set(title=f"{attack}/255", ylim=(-4, 104))
        panel.grid(alpha=0.25)
    for row in table("hardening.md", "| Data | Epsilon").values():
        point = float(row["Clean"]), float(row["Attacked"].split()[-1])
        name = f"{row['Data']}, {row['Epsilon']}"
        panels[1, 1].plot(*point, "*", color="black", ms=11)
        panels[1, 1].annotate(name, point, (-9, -3), textcoords="offset points", ha="right", fontsize=8)
    panels[1, 1].set(title="adaptive: PGD 4/255, and hardened classifiers")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel("Clean accuracy, %")
    figure.supylabel("Accuracy under attack, %")
    figure.savefig(HERE / "tradeoffs.png", dpi=100)


if __name__ == "__main__":
    main()
