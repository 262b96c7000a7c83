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
