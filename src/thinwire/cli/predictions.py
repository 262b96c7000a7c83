"""`thinwire predict`."""

import io
import sys
from pathlib import Path
from typing import Any

from thinwire.arrays import Array
from thinwire.data.dataset import label_text
from thinwire.errors import InputError, need_torch
from thinwire.problems.predictor import Predictor, as_probabilities
from thinwire.results import storage
from thinwire.results.folder import MODEL, open_run
from thinwire.results.spreadsheets import as_csv


def print_predictions(
    run: str, data: str, network: str | None, decimal: str | None, *, probabilities: bool
) -> None:
    scores, description = _scores(run, data, network, decimal)
    header, classes = [description.get("label") or "prediction"], description["classes"]
    if classes is None:
        if probabilities:
            raise InputError("The model predicts values, so it gives no probabilities.")
        rows = scores.tolist()
    else:
        names = list(map(label_text, classes))
        header += [f"p({name})" for name in names] * probabilities
        rows = [
            [names[own.argmax()], *own.tolist() * probabilities] for own in as_probabilities(scores)
        ]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # No label may be replaced by a question mark.
    sys.stdout.write(as_csv([header, *rows]))


def _scores(
    run: str, data: str, network: str | None, decimal: str | None
) -> tuple[Array, dict[str, Any]]:
    result = open_run(run)
    if result.status == "diverged":
        raise InputError(f"The run in {run} diverged, so its model predicts nothing.")
    if isinstance(model := result.model, Predictor):
        return model.scores(model.prepared(data, decimal)), vars(model.schema)
    if not (description := storage.read_arrays(Path(run, MODEL))[1].get("network")):
        raise InputError(f"The run in {run} is of a problem built in Python. Use it from there.")
    need_torch()
    from thinwire.cli import networks

    return networks.scores(model, description, network, data, decimal), description.get(
        "schema", description
    )
