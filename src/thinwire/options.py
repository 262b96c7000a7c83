"""The data options of `prepare`, the command and a federation. `--help` shows these texts."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    model: str | None = None
    """logistic, softmax, least-squares, cnn, resnet18 or module:function. The labels can decide."""
    label: str | None = None
    """The column of a table to predict."""
    drop: tuple[str, ...] = ()
    """A column to leave out. Repeat it for several."""
    category: tuple[str, ...] = ()
    """A column to take as categories, though it looks like numbers."""
    decimal: str | None = None
    """The decimal mark, . or , where a table leaves it in doubt."""
    test: str | None = None
    """A file of held-out rows."""
    holdout: str | None = None
    """Hold out this many rows, or a share such as 20%."""
    clients: int | None = None
    """How many clients share the rows. 10 by default."""
    split: str | None = None
    """iid (the default), sorted, dirichlet:0.3 or column:NAME."""
    weights: str = "rows"
    """Weigh clients by their rows, or uniform."""
    l2: float | None = None
    """λ of the penalty λ‖x‖². 1/(2·rows) by default."""
    kappa: float | None = None
    """Choose λ for this condition number."""
    nonconvex: float | None = None
    """λ of the penalty λ·Σ x²/(1 + x²), instead of L2."""
    intercept: bool = True
    """Fit an intercept."""
    penalise_intercept: bool = False
    """Penalise the intercept too, which makes the objective strongly convex. kappa implies it."""
    scale: bool = True
    """Scale the features."""
    device: str | None = None
    """For a network: cpu or cuda."""
    augment: bool = False
    """Mirror and shift training images at random."""
