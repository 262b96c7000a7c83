"""The search for steps, comparisons, reports and reproductions."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import toys
from joblib import parallel_config
from scipy import sparse

import thinwire as tw
from thinwire.experiments.experiment import Claim
from thinwire.results.formatting import Link


@pytest.fixture(scope="module")
def cancer():
    return tw.prepare("breast-cancer", split="sorted", holdout="20%")


@pytest.mark.parametrize("name", ["gd", "qsgd", "diana-rr", "ef21", "marina"])
def test_the_search_does_as_well_as_a_full_sweep_for_less(cancer, name):
    method = tw.method(name, batch="25%", compressor=None if name == "gd" else "rand-k:20%")
    found = tw.run(cancer, method, epochs=600, gap=True)
    swept = tw.sweep(cancer, method, step="2^-12..2^7", epochs=600, gap=True)
    assert found.gap <= 2 * swept.best.gap + 1e-12
    assert found.bytes_total < found.bytes_tuning < 0.6 * len(found.trials) * found.bytes_total
    assert "dropped" in {trial.status for trial in found.trials}


def test_a_grid_widens_past_either_edge(monkeypatch):
    for curvature in (1e-7, 1e5):
        problem = tw.LeastSquares([(np.eye(2), [1.0, 2.0])], l2=0)
        monkeypatch.setitem(vars(problem), "curvature", curvature)
        assert tw.run(problem, "gd", target=1e-10).step == 2  # 1/L solves it in one round.


def test_the_search_covers_the_local_step_unless_it_is_given():
    problem, method = toys.problem(), tw.method("scaffold", batch="50%")
    assert len({t.local_step for t in tw.run(problem, method, epochs=20).trials}) > 3
    assert {t.local_step for t in tw.run(problem, method, local_step=0.1, epochs=9).trials} == {0.1}


def test_a_comparison_ranks_by_bytes_beside_an_uncompressed_reference(cancer):
    with parallel_config(backend="threading"):
        found = tw.compare(cancer, "diana-gd, default", bandwidth="8kbit", latency="1s", jobs=2)
    runs = found.summary()["runs"]
    assert list(found.table().index) == ["default", "l-bfgs", "diana-gd"]
    assert (len(found.runs), found.target, runs[1]["compressor"]) == (9, 1e-6, "none")
    best = runs[0]
    assert best["link_seconds"] == best["rounds"] + (best["bytes_up"] + best["bytes_down"]) / 1000


@pytest.mark.parametrize("text", ["fast", "0", "10 parsecs", "-1Mbit"])
def test_a_bad_link_is_refused(text):
    with pytest.raises(tw.InputError, match="bandwidth"):
        Link(text)


def test_the_command_writes_runs_a_report_and_figures(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = cli(
        "compare --methods qsgd,sgd --compressor rand-k:3 --epochs 20 --seeds 2 --json"
    ).json
    assert {run["compressor"] for run in found["runs"]} == {"rand-k:3", "none"}
    folder = tmp_path / "thinwire-comparison"
    assert len(list(folder.glob("*/run.json"))) == 4
    assert (folder / "figures/gap-bytes.pdf").read_bytes().startswith(b"%PDF")
    assert (folder / "figures/sensitivity.png").read_bytes().startswith(b"\x89PNG")
    page = (folder / "report.html").read_text("utf-8")
    assert cli("report", folder).code == 0
    assert (folder / "report.html").read_text("utf-8") == page
    assert "already holds" in cli("compare --out", folder).err


@pytest.fixture(scope="module")
def hostile_report(tmp_path_factory):
    labels = np.array(["<script>document.title='x'</script>", '$\\frac{$ "漢字"'] * 20)
    features = np.random.default_rng(0).normal(size=(40, 3))
    problem = tw.prepare((features, labels), clients=3, penalise_intercept=True)
    folder = tmp_path_factory.mktemp("<b>$_")
    result = tw.run(problem, "gd", step="theory", epochs=30, gap=True, out=folder / "a$\\x$")
    assert (result.history.gap <= result.history.gap_bound).all()
    return tw.report([folder / "a$\\x$", tw.run(problem, gap=True)], folder)


def test_the_report_is_self_contained_and_keeps_names_as_text(hostile_report):
    page = hostile_report.read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "certified bounds" in page
    assert not re.search(r"<script|<b>|<link|(src|href)=\"(?!data:)", page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [360, 1400])
def test_the_report_fits_a_browser_window(hostile_report, tmp_path, width):
    probe = tmp_path / "probe.html"
    probe.write_text(
        f"""<iframe src="{hostile_report.as_uri()}" width={width} onload="
        const page = this.contentDocument, images = [...page.images];
        document.title = [page.documentElement.scrollWidth, images.length,
            images.filter(i => i.naturalWidth > 0 && i.width > 280).length]"></iframe>"""
    )
    flags = "--headless --no-sandbox --disable-background-networking --allow-file-access-from-files"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    command = ["chromium", *flags.split(), *offline, "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    used, images, drawn = map(int, re.search(r"<title>(.*)</title>", dom)[1].split(","))
    assert used <= width
    assert images == drawn == 9


def test_the_callback_gets_the_history_and_plot_draws_it():
    rows = []
    result = tw.run(toys.problem(), "gd", step=1, epochs=30, callback=rows.append)
    assert [row["loss"] for row in rows] == result.history.loss.tolist()
    [line] = result.plot(x="rounds").axes[0].get_lines()
    assert line.get_ydata().tolist() == result.history.loss.tolist()


def test_a_claim_can_fail():
    runs = {n: tw.run(toys.problem(), "gd", step=1, epochs=n, gap=True) for n in (2, 50)}
    assert Claim("", [50], [2]).judge(runs).held
    assert not Claim("", [2], [50]).judge(runs).held
    assert not Claim("", [50], [2], beat=False).judge(runs).held


def test_reproduce_takes_data_by_name_from_libsvmdata(tmp_path):
    (cache := tmp_path / "libsvm").mkdir()  # With its cache filled, it downloads nothing.
    rng = np.random.default_rng(0)
    sparse.save_npz(cache / "a9a_X.npz", sparse.csc_matrix(1.0 * (rng.random((400, 123)) < 0.1)))
    np.save(cache / "a9a_y.npy", rng.choice([-1.0, 1.0], 400))
    words = ["-m", "thinwire", "reproduce", "theoretical", "--datasets", "a9a", "--epochs", "5"]
    environment = os.environ | {"LIBSVMDATA_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, *words], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert "DIANA-RR and DIANA beat EF21-SGD (gap: diana-rr" in done.stdout, done.stderr
    assert (tmp_path / "thinwire-reproduction/theoretical-a9a/report.html").exists()


@pytest.mark.parametrize(("name", "curves"), [("non-local", 5), ("local", 4), ("nonconvex", 16)])
def test_each_experiment_runs_briefly(public, name, curves):
    [outcome] = tw.reproduce(
        name, data_dir=public("mushrooms").parent, datasets=["mushrooms"], epochs=3, jobs=1
    )
    assert len(outcome.runs) == curves
    assert all(
        0 < figure < 1 for verdict in outcome.verdicts for figure in verdict.figures.values()
    )


def test_options_come_from_a_config_file_unless_they_are_given(cli, tmp_path):
    (config := tmp_path / "run.toml").write_text(
        'data = "iris"\nmethod = "gd"\nepochs = 7\nstep = 0.5\njson = true'
    )
    found = cli("run --step 0.25 --config", config).json
    assert (found["method"], found["rounds"], found["step"]) == ("gd", 7, 0.25)
    config.write_text("epochs = ")
    assert "run.toml" in cli("run iris --config", config).err


def test_a_config_file_gives_way_and_hides_no_typo(cli, tmp_path):
    (config := tmp_path / "run.toml").write_text('data = "iris"\nepochs = 7')
    assert "178 rows" in cli("run --config", config, "--rounds 2 wine").out
    config.write_text('methods = ["gd", "sgd"]\nno-scale = true\nl2 = 1\nseeds = 1\nepochs = 2')
    runs = cli("compare iris --json --out", tmp_path / "out", "--config", config).json["runs"]
    assert {run["method"] for run in runs} == {"gd", "sgd"}
    config.write_text("intercpt = false")
    assert "intercpt" in cli("run iris --config", config).err


def test_methods_that_differ_in_an_option_are_not_taken_for_seeds(cancer):
    found = tw.sweep(cancer, [tw.method("sgd", batch=b) for b in (2, 16)], step=0.1, epochs=3)
    assert found.best.loss == min(run.loss for run in found.runs)
    assert [line.get_label() for line in found.plot().axes[0].lines] == [
        "sgd, batch 2",
        "sgd, batch 16",
    ]


def test_a_comparison_spares_the_runs_that_are_not_its_own(tmp_path):
    tw.run(toys.problem(), epochs=2, out=tmp_path / "mine-seed-0")
    tw.compare(toys.problem(), "gd", epochs=2, seeds=1, out=tmp_path)
    assert tw.open_run(tmp_path / "mine-seed-0").rounds == 2


def test_a_lane_that_thrashes_while_its_shifts_learn_is_not_dropped():
    problem = tw.prepare("breast-cancer", holdout="20%", split="dirichlet:1")
    assert tw.run(problem, "diana-nastya", epochs=1000, gap=True).gap < 3e-5
