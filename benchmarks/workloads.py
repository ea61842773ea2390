"""What is measured, and who takes part at which setting.

A peer's setting is the fastest of those that were tried on two cores. The likely leaders come
first, because their pace decides which of the others are cut short.
"""

import os
from dataclasses import dataclass, field, replace

BATCH_SIZE = 64
CROP_SIZE = 224
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass(frozen=True)
class Contender:
    name: str
    adapter: str  # a module of benchmarks.adapters
    setting: dict = field(default_factory=dict)  # for reading
    layout: dict = field(default_factory=dict)  # for writing
    environment: dict[str, str] = field(default_factory=dict)
    s3_latency_ms: int | None = None  # in place of the workload's
    from_disk: bool = False  # whatever the workload's latency
    is_peer: bool = False  # does the same work as tsf, and so may be "the best peer"
    in_full: bool = True  # never cut short, and in every round

    @property
    def label(self) -> str:
        options = self.setting | self.layout
        shown = [f"{key}={options[key]}" for key in ("workers", "threads", "mb") if key in options]
        return ", ".join([self.name, *shown])


@dataclass(frozen=True)
class Workload:
    measure: str  # a function of benchmarks.trial
    source: str | None  # a key of benchmarks.sources.SOURCES
    contenders: list[Contender]
    s3_latency_ms: int | None = None  # None reads from disk
    once: bool = False  # its trials repeat what they time by themselves

    @property
    def writes(self) -> bool:
        return self.measure in ("ingest", "appends", "versions", "scattered_merge")


def peer(name: str, mb: int | None = None, in_full: bool = False, **setting) -> Contender:
    """`mb` is the size of a shard, where the peer's default is not its best."""
    layout = {"mb": mb} if mb else {}
    return Contender(name, name, setting, layout, is_peer=True, in_full=in_full)


TSF = Contender("tsf", "tsf")
TSF_PLAIN = Contender("tsf-plain", "tsf", environment={"TSF_NO_KERNEL": "1"})
TSF_FROM_S3 = Contender("tsf-from-s3", "tsf", s3_latency_ms=30)
TSF_FROM_DISK = Contender("tsf-from-disk", "tsf", from_disk=True)
# All the others resize without antialiasing. These two antialias, as tsf does by default.
TSF_ANTIALIAS = Contender("tsf-antialias", "tsf", {"antialias": True})
PILLOW = Contender("files-pillow", "files", {"workers": CORES, "pillow": True})


def photo_peers(many_workers: int) -> list[Contender]:
    return [
        peer("lance", threads=CORES),
        peer("files", workers=CORES),
        peer("deeplake4", threads=CORES),
        peer("litdata", workers=many_workers),
        peer("webdataset", workers=CORES),
        peer("mosaic", workers=many_workers),
        peer("deeplake3", workers=CORES),
        peer("ffcv", workers=CORES),
    ]


def photos_from_s3(mosaic: Contender) -> list[Contender]:
    """FFCV reads only local files."""
    return [
        TSF,
        TSF_FROM_DISK,
        peer("lance", threads=4 * CORES),
        peer("webdataset", workers=2 * CORES),
        peer("litdata", mb=8, workers=CORES),
        mosaic,
        peer("deeplake4", threads=CORES),
        peer("deeplake3", workers=2 * CORES),
        peer("files", workers=16),  # with one request a sample, it takes many to hide the latency
    ]


ARRAYS_FROM_DISK = [
    replace(TSF, setting={"epochs": 2}),
    peer("litdata", workers=0),
    peer("ffcv", in_full=True, workers=1, epochs=2),  # it compiles for seconds, and then flies
    peer("files", workers=0),
    peer("lance", threads=CORES),
    peer("deeplake4", threads=CORES),
    peer("mosaic", workers=CORES),
    peer("webdataset", workers=CORES),
]
ARRAYS_FROM_S3 = [
    TSF,
    peer("litdata", workers=0),
    peer("deeplake3", workers=2 * CORES),
    peer("mosaic", workers=CORES),
    peer("webdataset", workers=CORES),
    peer("lance", threads=4 * CORES),
    peer("lance", threads=CORES),  # slower, but with an earlier first batch
    peer("deeplake4", threads=CORES),
    peer("files", workers=16),
]


def writers(litdata_mb: int | None = None) -> list[Contender]:
    names = ["deeplake4", "lance", "mosaic", "files", "ffcv", "deeplake3", "webdataset"]
    return [TSF, *map(peer, names), peer("litdata", mb=litdata_mb)]


# FFCV and WebDataset cannot read one row.
ROW_READERS = [
    TSF,
    peer("lance", in_full=True),
    peer("deeplake4", in_full=True),
    *map(peer, ["files", "mosaic", "litdata", "deeplake3"]),
]


def versions(rows: int, commits: int) -> Workload:
    contenders = [TSF, *map(peer, ["lance", "icechunk", "deeplake4"])]
    size = {"rows": rows, "commits": commits}
    return Workload("versions", None, [replace(c, layout=size) for c in contenders], once=True)


WORKLOADS = {
    "photos-disk": Workload(
        "epochs", "photos", [TSF, TSF_PLAIN, TSF_ANTIALIAS, PILLOW, *photo_peers(2 * CORES)]
    ),
    "photos-s3": Workload("epochs", "photos", photos_from_s3(peer("mosaic", workers=CORES)), 30),
    "photos-s3-100": Workload(
        "epochs", "photos", photos_from_s3(peer("mosaic", mb=8, workers=2 * CORES)), 100
    ),
    # There are too few batches to share evenly among more workers than cores.
    "large-disk": Workload("epochs", "large", [TSF, TSF_PLAIN, *photo_peers(CORES)]),
    "training": Workload("training", "photos", [TSF, TSF_FROM_S3]),
    "small-disk": Workload(
        "epochs", "small", [*ARRAYS_FROM_DISK, peer("deeplake3", workers=CORES)]
    ),
    # Deep Lake 3 would spend half a minute filling its shuffle buffer before the first batch.
    "tokens-disk": Workload("epochs", "tokens", ARRAYS_FROM_DISK),
    "small-s3": Workload("epochs", "small", ARRAYS_FROM_S3, 30),
    "photos-ingest": Workload("ingest", "photos", writers(litdata_mb=8)),
    "small-ingest": Workload("ingest", "small", writers()),
    "tokens-ingest": Workload("ingest", "tokens", writers()),
    "random-row": Workload("random_rows", "small", ROW_READERS),
    "appends": Workload("appends", None, [TSF, peer("deeplake3")]),
    "versions-10k-10": versions(10_000, 10),
    "versions-10m-10": versions(10_000_000, 10),
    "versions-10k-2000": versions(10_000, 2000),
    "versions-10m-2000": versions(10_000_000, 2000),
    "scattered-merge": Workload(
        "scattered_merge", None, [replace(TSF, layout={"rows": 10_000_000})]
    ),
}
