"""What is measured, who takes part, and which ratios tsf aims for."""

from dataclasses import dataclass, field

BATCH_SIZE = 64
CROP_SIZE = 224


@dataclass(frozen=True)
class Contender:
    name: str
    adapter: str  # a module of benchmarks.adapters
    settings: list[dict] = field(default_factory=lambda: [{}])  # the fastest of these counts


@dataclass(frozen=True)
class Workload:
    measure: str  # a function of benchmarks.trial
    source: str | None  # a key of benchmarks.sources.SOURCES
    contenders: list[Contender]
    s3_latency_ms: int | None = None  # None reads from disk

    @property
    def writes(self) -> bool:
        return self.measure in ("ingest", "appends")


@dataclass(frozen=True)
class Figure:
    workload: str
    contender: str
    metric: str = "rate"


@dataclass(frozen=True)
class Target:
    description: str
    numerator: Figure
    denominator: Figure
    at_least: float


TSF = Contender("tsf", "tsf")
FILES = Contender("files", "files")
DATALOADER = Contender("files", "files", [{"workers": n} for n in (0, 2, 4)])
# With one request a sample, it takes many workers to hide the latency.
DATALOADER_S3 = Contender("files", "files", [{"workers": 16}])
# The contenders above resize without antialiasing. These two antialias, as tsf does by default.
TSF_ANTIALIAS = Contender("tsf-antialias", "tsf", [{"antialias": True}])
PILLOW = Contender("files-pillow", "files", [{"workers": n, "pillow": True} for n in (0, 2, 4)])

WORKLOADS = {
    "photos-disk": Workload("epochs", "photos", [TSF, DATALOADER, TSF_ANTIALIAS, PILLOW]),
    "photos-s3": Workload("epochs", "photos", [TSF, DATALOADER_S3], s3_latency_ms=30),
    "small-disk": Workload("epochs", "small", [TSF, DATALOADER]),
    "tokens-disk": Workload("epochs", "tokens", [TSF, DATALOADER]),
    "photos-ingest": Workload("ingest", "photos", [TSF, FILES]),
    "small-ingest": Workload("ingest", "small", [TSF, FILES]),
    "tokens-ingest": Workload("ingest", "tokens", [TSF, FILES]),
    "random-row": Workload("random_rows", "small", [TSF, FILES]),
    "appends": Workload("appends", None, [TSF]),
}

TARGETS = [
    Target(
        "Photos from disk: tsf / files under the best DataLoader",
        Figure("photos-disk", "tsf"),
        Figure("photos-disk", "files"),
        at_least=1.0,
    ),
    Target(
        "Photos from S3 at 30 ms: tsf once started / tsf from disk",
        Figure("photos-s3", "tsf", "started_rate"),
        Figure("photos-disk", "tsf"),
        at_least=0.8,
    ),
    Target(
        "Small arrays from disk: tsf / files under the best DataLoader",
        Figure("small-disk", "tsf"),
        Figure("small-disk", "files"),
        at_least=3.0,
    ),
]
