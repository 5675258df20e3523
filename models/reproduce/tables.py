"""A reproduction's results, as JSON and Markdown."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import Tensor

from pixrinse.models.evaluation.report.summary import share
from pixrinse.models.system.files import replacing


class Rate(BaseModel):
    """A share of images, with its exact (Clopper-Pearson) 95% interval."""

    value: float
    images: int
    ci95: tuple[float, float]

    @classmethod
    def of(cls, flags: Tensor) -> Rate:
        measured = share(flags.bool().cpu().numpy())
        return cls(value=measured["accuracy"], images=measured["images"], ci95=measured["ci95"])

    def __str__(self) -> str:
        return f"{100 * self.value:.2f} ({100 * self.ci95[0]:.2f}-{100 * self.ci95[1]:.2f})"


Cells = dict[str, Rate | float | str]  # By column. A number or a text is shown as it is.


class Table(BaseModel):
    title: str
    note: str  # The measure, the threat model and the sample.
    rows: dict[str, Cells]

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for cells in self.rows.values() for column in cells))
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        lines += [[name, *(str(cells.get(column, "")) for column in columns)] for name, cells in self.rows.items()]
        return f"### {self.title}\n\n{self.note}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Results(BaseModel):
    format_version: int = 1
    run: dict[str, Any]
    tables: list[Table]

    def markdown(self) -> str:
        return "\n".join(table.markdown() for table in self.tables)

    def save(self, folder: Path) -> None:
        for name, text in {"results.json": self.model_dump_json(indent=2), "results.md": self.markdown()}.items():
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8")
