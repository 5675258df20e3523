"""What callers say of a dataset, and are told of it. The client shares these, so they need only pydantic."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_NAME = 200
MAX_EXPIRY_S = 30 * 24 * 3600

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class LabelOptions(BaseModel):
    """Settles what the files leave open."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    split: Name | None = Field(None, description="The part to use, such as `val`, where there are several.")
    label_column: Name | None = Field(None, description="The heading of the labels' column, or its number from 1.")
    first_index: int | None = Field(None, ge=0, le=1, description="The index of the first class. By default, 0.")
    labels_from: Name | None = Field(None, description="The file that holds the labels; or `folders`, or `none`.")


class UploadOptions(LabelOptions):
    name: Name | None = Field(None, description="By default, the name of the file.")
    expires_in: int | None = Field(
        None, ge=1, le=MAX_EXPIRY_S, description="Seconds until the dataset and its evaluations are deleted."
    )

    def named_after(self, file_name: str) -> UploadOptions:
        """With the file's name, unless a name was given."""
        printable = "".join(filter(str.isprintable, file_name))[:MAX_NAME]
        return self.model_copy(update={"name": self.name or printable or None})


class Skipped(BaseModel):
    name: str
    reason: str


class ClassCount(BaseModel):
    label: int
    name: str
    images: int


class Example(BaseModel):
    name: str
    label: int | None
    class_name: str | None
    image: str = Field(description="A thumbnail, as a data URL.")


class DatasetInfo(BaseModel):
    id: str
    name: str | None = None
    images: int
    labelled: bool
    label_source: str | None = Field(None, examples=["labels.csv, column 'label'", "folder names"])
    split: str | None = None
    classes: list[ClassCount] = Field([], description="The commonest first.")
    examples: list[Example] = []
    skipped: list[Skipped]
    originals: bool = Field(False, description="Whether the files were kept, as attacks with `full_size` need.")
    expires: str | None = None
    error: str | None = Field(None, description="Why a damaged dataset cannot be used.")
