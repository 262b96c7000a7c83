"""`thinwire predict`."""

import io
import sys

from thinwire.data.dataset import label_text
from thinwire.errors import InputError
from thinwire.problems.predictor import Predictor
from thinwire.results.folder import open_run
from thinwire.results.spreadsheets import as_csv


def print_predictions(run: str, data: str, decimal: str | None, *, probabilities: bool) -> None:
    result = open_run(run)
    if result.status == "diverged":
        raise InputError(f"The run in {run} diverged, so its model predicts nothing.")
    if not isinstance(model := result.model, Predictor):
        raise InputError(
            f"The run in {run} is of a problem given as functions, which has no rows to predict."
        )
    header = [model.schema.label or "prediction"]
    if probabilities:
        chances = model.probabilities(data, decimal=decimal)
        classes = list(map(label_text, model.schema.classes or ()))
        header += [f"p({label})" for label in classes]
        rows = [[classes[own.argmax()], *own.tolist()] for own in chances]
    else:
        rows = [[label_text(label)] for label in model.predict(data, decimal=decimal).tolist()]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # No label may be replaced by a question mark.
    sys.stdout.write(as_csv([header, *rows]))
