"""The options that commands share. This module stays free of numerical imports."""

from dataclasses import dataclass, field
from typing import Annotated

from cyclopts import Group, Parameter

from thinwire.options import DataOptions

DATA = Group("Data and model", sort_key=1)
METHOD = Group("Method", sort_key=2)
BUDGET = Group("Budget", sort_key=3)
THEORY = Group("Theory", sort_key=3)
OUTPUT = Group("Output", sort_key=4)

Data = Annotated[DataOptions, Parameter(name="*", group=DATA, negative=None, negative_iterable=())]
Json = Annotated[bool, Parameter(group=OUTPUT, help="Print one JSON object and nothing else.")]
Seeds = Annotated[int, Parameter(group=BUDGET, help="Repeat with so many seeds, from --seed on.")]
Jobs = Annotated[
    int | None, Parameter(group=BUDGET, help="Processes to use. Long work takes every core.")
]


@Parameter(name="*", group=METHOD)
@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    method: str | None = None
    """A name that `thinwire methods` lists, such as diana-rr. Any part can be FILE.py:NAME."""
    estimator: str | None = None
    """Replaces the method's, such as saga or local-sampled."""
    exchange: str | None = None
    """Replaces the method's, such as diana or ef21."""
    compressor: str | None = None
    """For the uplink, such as rotated:2, rand-k:2% or none."""
    downlink: str | None = None
    """The same for the downlink."""
    server: str | None = None
    """The server's step: descent, clipped, adam, adaptive, l-bfgs or quasi-newton."""
    schedule: str | None = None
    """constant, cosine, warm-cosine, theory, or inverse:S or inverse-sqrt:S from epoch S on."""
    batch: str | None = None
    """Rows (32, the default) or a share of each client's rows (10%)."""
    sampling: str | None = None
    """with-replacement (the default), without-replacement or importance."""
    noise: float | None = None
    """Add Gaussian noise of this deviation to each gradient."""
    probability: float | None = None
    """Of L-SVRG's or MARINA's coin."""
    local_epochs: int | None = None
    """Passes that a client makes between exchanges, in a method with local steps."""
    participation: str | None = None
    """How many clients take part in a round, or a share of them."""
    weight_decay: float | None = None
    """The server adds this times x to the gradient."""
    set: dict[str, str] = field(default_factory=dict)
    """Any other number or field of a part, as in --set.beta2 0.99."""


@Parameter(name="*", group=METHOD)
@dataclass(frozen=True, kw_only=True)
class NumberOptions:
    step: str | None = None
    """The server's step: a number, auto, theory, or a multiple such as 4*theory."""
    local_step: str | None = None
    """The same for the clients' own steps."""
    momentum: str | None = None
    """The server's momentum. Published methods have none."""
    alpha: str | None = None
    """The rate at which DIANA's shifts learn. 1/(1 + ω) by default."""


@Parameter(name="*", group=THEORY)
@dataclass(frozen=True, kw_only=True)
class TheoryOptions:
    target: float | None = None
    """The error to reach: f − f*, or for a nonconvex theorem the gradient norm."""
    mode: str | None = None
    """The kind of theorem: convex, pl or nonconvex. By default the best that applies."""
    constants: str | None = None
    """Instead of DATA, such as clients=10,dimension=100,L=2,Lmax=6,mu=0.1,convex."""
    seed: int = 0
    """Fixes the split."""


@Parameter(name="*", group=BUDGET)
@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    epochs: int | None = None
    """Stop after this many passes over the data."""
    rounds: int | None = None
    """Stop after this many rounds."""
    target: float | None = None
    """Stop once f − f* is at most this."""
    gap: bool = False
    """Solve for f* and report f − f*, even without a target."""
    seed: int = 0
    """Fixes the split and every random draw."""


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True, kw_only=True)
class FolderOptions:
    out: str | None = None
    """A folder for checkpoints, the model, the history and a report."""
    resume: bool = False
    """Continue the run in that folder. Give the same options; the budget may grow."""
    overwrite: bool = False
    """Replace the run in that folder."""
    checkpoint_every: float = 10.0
    """The seconds between checkpoints."""


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True, kw_only=True)
class LinkOptions:
    bandwidth: str = "1Mbit"
    """Of a client's link, for the estimated time."""
    latency: str = "20ms"
    """Of a round trip."""


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    out: str | None = None
    """The folder to write. By default a new one here."""
    overwrite: bool = False
    """Replace what that folder holds."""


@Parameter(name="*", group=DATA)
@dataclass(frozen=True, kw_only=True)
class ScaleOptions:
    data_dir: str | None = None
    """The folder that holds the data. By default it is downloaded."""
    datasets: str | None = None
    """A comma list, instead of all."""
    epochs: int | None = None
    """Instead of the full length."""
    images: int | None = None
    """For networks: train on so many, instead of all."""
    steps: str | None = None
    """For resnet: the grid to search."""
    device: str | None = None
    """For networks: cpu or cuda."""
    seed: int = 0
    """Fixes every random draw."""
