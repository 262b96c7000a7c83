import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

import thinwire as tw
from thinwire.cli import main
from thinwire.training import checkpointer

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "MPLBACKEND": "agg"}

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

DATA = Path(os.environ.get("THINWIRE_DATA", Path(__file__).parents[2] / "shared" / "data"))
PAPER_L2 = {"mushrooms": 1.293e-4, "a9a": 7.859e-5, "w8a": 3.306e-5}


@pytest.fixture(scope="session")
def public():
    """The path of a public data set. Skips the test where it is absent."""

    def path(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}; set THINWIRE_DATA to a folder that holds it")
        return DATA / name

    return path


@pytest.fixture(scope="session")
def paper_problem(public):
    """Logistic regression in the setting of Sadiev et al."""

    def build(name):
        clients = tw.split(tw.load(public(name)), 20, "sorted")
        return tw.LogisticRegression(clients, l2=PAPER_L2[name])

    return build


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes far longer than a small run."""
    monkeypatch.setattr(checkpointer, "write_report", lambda *_, **__: None)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Text is split at spaces; a path stays whole."""

    def invoke(*pieces):
        words = [w for p in pieces for w in (p.split() if isinstance(p, str) else [str(p)])]
        with pytest.raises(SystemExit) as ended:
            main(words)
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return invoke
