"""The flags that say how to read a dataset's labels. Every command that takes a dataset shares them."""

from pathlib import Path
from typing import Annotated

from typer import Option

LabelledData = Annotated[
    Path, Option(exists=True, help="Class folders, images with a labels.csv, or a zip, tar or .npz.")
]
Split = Annotated[str | None, Option(help="The part to use, such as val, where the dataset has several.")]
LabelColumn = Annotated[str | None, Option(help="The heading of the labels' column, or its number from 1.")]
FirstIndex = Annotated[int | None, Option(min=0, max=1, help="The index of the first class: 0, or 1.")]
LabelsFrom = Annotated[str | None, Option(help="The file that holds the labels; or `folders`, or `none`.")]
TrustLabels = Annotated[bool, Option("--trust-labels", help="Go on even if the labels do not fit the classifier.")]
AllowUnlabelled = Annotated[bool, Option("--allow-unlabelled", help="Let a gate pass on images without labels.")]
