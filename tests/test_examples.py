import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_custom_compressor(capsys):
    out = output_of("custom_compressor.py", capsys)
    assert "two-level keeps its mean, variance and size" in out
    assert "converged" in out


def test_a_custom_compressor_reaches_workers_from_the_command_line(cli):
    spec = Path(f"{EXAMPLES / 'custom_compressor.py'}:two_level")
    options = "--step 0.1,1e30 --rounds 9 --jobs 2 --json"
    good, wild = cli("sweep iris --compressor", spec, "--downlink", spec, options).json["runs"]
    assert (good["compressor"], good["bytes_up"], good["bytes_down"]) == ("two-level", 90, 90)
    assert good["loss"] < 1
    assert wild["status"] == "diverged"


def test_a_custom_compressor_is_spared_a_lane_that_is_blowing_up(cli):
    spec = Path(f"{EXAMPLES / 'custom_compressor.py'}:two_level")
    command = "run diabetes --model least-squares --method diana --batch 1 --epochs 3 --step 8"
    assert cli(command, "--compressor", spec).code == 1


def test_custom_estimator(capsys):
    plain, storm = map(float, re.findall(r"gap of (\S+)", output_of("custom_estimator.py", capsys)))
    assert 0 < storm < plain


def test_custom_exchange(capsys):
    mine, ef21 = map(float, re.findall(r"gap of (\S+)", output_of("custom_exchange.py", capsys)))
    assert ef21 < 1e-6 < mine < 1


def test_custom_optimizer(capsys):
    plain, heavy = map(int, re.findall(r"(\d+) rounds", output_of("custom_optimizer.py", capsys)))
    assert heavy < plain / 3


def test_custom_problem(capsys):
    errors = re.findall(r"weight is (\S+)", output_of("custom_problem.py", capsys))
    assert [float(error) < 0.1 for error in errors] == [True, True]


def test_custom_parts_and_problems_combine_in_a_sweep_on_workers(cli):
    runs = cli(
        "sweep",
        Path(f"{EXAMPLES / 'custom_problem.py'}:stored"),
        "--estimator",
        Path(f"{EXAMPLES / 'custom_estimator.py'}:Storm"),
        "--exchange",
        Path(f"{EXAMPLES / 'custom_exchange.py'}:ErrorFeedback"),
        "--compressor top-k:5,sign --batch 20 --step 0.001,0.1 --rounds 150 --jobs 2 --json",
    ).json["runs"]
    assert {run["method"] for run in runs} == {"Storm × ErrorFeedback"}
    assert [run["compressor"] for run in runs] == 2 * ["top-k:5"] + 2 * ["sign"]
    assert [run["loss"] < 0.2 for run in runs] == [False, True, False, True]
