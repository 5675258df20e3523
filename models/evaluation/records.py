"""Results as data. Pages and tables are rendered from these afterwards."""

from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from pixrinse.models.assurance.sampling import Verdict
from pixrinse.models.evaluation.spec import EvaluationSpec, Threat
from pixrinse.models.migrations import migrate_report

State = Literal["queued", "running", "finished", "failed", "cancelled"]
Interval = tuple[float, float]
ReportFormat = Literal["html", "json", "csv", "junit", "markdown"]
LabelFit = Literal["good", "suspect", "unlabelled"]
Outcome = Literal["holds", "partial", "fails", "worse", "unclear", "untested"]


class Scores(BaseModel):
    predictions: list[list[int]]  # For each image, by draw. The first draw is the one that /classify makes.
    ms: float
    flagged: list[bool] | None = None  # By `detect=true`, where the purifier has a threshold.
    engine: str | None = None  # With the precision that this purifier's classifier ran in.


class Certificates(BaseModel):
    sigma: float
    verdicts: list[Verdict]


class ShardResult(BaseModel):
    format_version: Literal[1] = 1
    engine: str
    labels: list[int]
    targets: list[int] | None
    linf: list[float]
    l2: list[float]
    attack_seconds: float
    exact_gradient: bool
    random_target: bool = False  # Whether the purifier that was attacked draws noise.
    scores: dict[str, Scores]  # Always includes `none`.
    certificates: Certificates | None = None


class Share(BaseModel):
    images: int
    accuracy: float
    ci95: Interval = Field(description="Clopper-Pearson.")


class Row(Share):
    attack: str = Field(examples=["pgd"])
    threat: Threat | None = Field(description="Null in the clean rows.")
    purifier: str
    title: str
    step: int = Field(description="Rows with the same step were scored on the same images.")
    norm: str | None
    epsilon: float | None
    gradient: Literal["exact", "bpda", "none"]
    draws: int
    accuracy_worst_draw: float
    accuracy_majority: float
    attack_success_rate: float | None = Field(description="Among the images that this purifier gets right when clean.")
    recovery_rate: float | None = Field(description="Accuracy among the attacks that fooled the bare classifier.")
    linf_max: float
    l2_mean: float
    ms_per_image: float
    engine: str | None = Field(None, description="What ran the classifier. Times compare only within one engine.")
    attack_seconds_per_image: float
    flagged: float | None = Field(None, description="The share found suspicious. In a clean row, the false alarms.")
    detection_rate: float | None = Field(None, description="The same, among the attacks that fooled their target.")


class WorstCase(Share):
    """An image counts only if it is right when clean and under every attack."""

    purifier: str
    threat: Threat | Literal["all"]


class CertifiedShare(Share):
    """An image counts only if its certificate has the right class, and at least this radius."""

    radius_l2: float


class Certified(BaseModel):
    purifier: str
    sigma: float
    samples: int
    alpha: float
    abstained: float
    largest_radius_l2: float = Field(description="What unanimous votes give. Only more samples can certify beyond it.")
    curve: list[CertifiedShare]


class Finding(BaseModel):
    """How one purifier did against one threat, beside no defence."""

    purifier: str
    threat: Threat | None = Field(description="Null for the clean images.")
    outcome: Outcome
    text: str


class Summary(BaseModel):
    results: list[Row]
    worst_case: list[WorstCase]
    warnings: list[str]
    certified: Certified | None = None
    label_fit: LabelFit | None = None
    recommendation: list[str] = Field([], description="A few sentences, in plain words.")
    findings: list[Finding] = []


class ClassResult(BaseModel):
    label: int
    name: str
    images: int
    clean: dict[str, float] = Field(description="Accuracy, by purifier.")
    worst_case: dict[str, float] = Field(description="The same, over all attacks. Empty if none ran.")


class HardImage(BaseModel):
    name: str
    class_name: str
    failures: int = Field(description="In how many rows of the results it is wrong.")
    rows: int
    mistaken_for: str = Field(description="Its commonest wrong class.")


class Cluster(BaseModel):
    name: str
    points: list[tuple[float, float]]
    centroid_distance: float = Field(description="From each class's centroid among the originals, averaged.")
    inertia: float | None = Field(description="The mean distance of a point from its class's centroid.")


class Embedding(BaseModel):
    title: str
    labels: list[int]
    clusters: list[Cluster]


class Report(Summary):
    format_version: Literal[1] = 1
    label_fit: LabelFit
    id: str
    created: str
    spec: EvaluationSpec
    reference: Literal["labels", "clean predictions"]
    provenance: dict[str, Any]
    embedding: Embedding | None
    names: list[str]
    labels: list[int]
    predictions: list[list[int]] = Field(description="For each row of `results`, the served class of each image.")
    certificates: list[Verdict] | None = Field(None, description="For each image, if it was certified.")
    images_digest: str | None = Field(None, description="Equal for two runs on the same files.")
    class_names: dict[int, str] = Field({}, description="Of each class that is a label or a prediction.")
    by_class: list[ClassResult] = Field([], description="The weakest first.")
    hardest: list[HardImage] = Field([], description="The images that fail most often.")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        return migrate_report(stored)

    def class_name(self, label: int) -> str:
        return self.class_names.get(label, str(label))


class Estimate(BaseModel):
    images: int
    seconds: float = Field(description="On one job worker.")
    measured: bool = Field(description="If not, it assumes ResNet-50 on two cores.")
    text: str


class Progress(Summary):
    id: str
    created: str
    status: State
    progress: float = Field(description="From 0 to 1.")
    eta_seconds: float | None
    error: str | None
    spec: EvaluationSpec


class Submitted(Progress):
    estimate: Estimate | None = None


class Change(BaseModel):
    threat: str | None = Field(description="Null for the clean images.")
    title: str
    purifier: str


class ComparedRow(Change):
    old: float
    new: float
    lost: int = Field(description="Images that were right, and are now wrong.")
    gained: int
    p_value: float = Field(description="Of a fall this large in any row, if the runs differ only by chance.")
    regressed: bool


class ChangedImage(Change):
    name: str
    label: int
    class_name: str
    old: str
    new: str
    lost: bool


class Comparison(BaseModel):
    old: str
    new: str
    images: int
    label_fit: LabelFit
    regressed: bool
    text: str
    notes: list[str]
    rows: list[ComparedRow]
    changed: list[ChangedImage] = Field(description="Those that were lost come first.")
    changes: int = Field(description="How many there are, even if `changed` is cut short.")
