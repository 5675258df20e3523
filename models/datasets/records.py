"""What callers are told of a dataset. The client shares these, so they need only pydantic."""

from pydantic import BaseModel


class Skipped(BaseModel):
    name: str
    reason: str


class DatasetInfo(BaseModel):
    id: str
    images: int
    labelled: bool
    skipped: list[Skipped]
