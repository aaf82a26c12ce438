"""The manual's examples and the tutorials run unchanged."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import zfit_relkde as rk

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def read_examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if read_examples(page)],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    Path("example.py").write_text(read_examples(page), encoding="utf-8")
    assert any(isinstance(value, rk.Density) for value in runpy.run_path("example.py").values())


@pytest.fixture
def run_tutorial(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "tutorials")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "tutorials" / f"{name}.py"), run_name="__main__")
        assert Path(f"{name}.png").stat().st_size > 10_000
        return capsys.readouterr().out

    return run


def parse_numbers(text, start):
    line = next(line for line in text.splitlines() if line.startswith(start))
    return [float(number) for number in re.findall(r"(?<![\w.])[-+]?\d+\.?\d*(?:e-?\d+)?", line[len(start) :])]


def test_dalitz_fit(run_tutorial):
    *_, corrected, error, true = parse_numbers(run_tutorial("dalitz_fit"), "n_signal")
    assert abs(corrected - true) < 3 * error < 500


def test_amplitude_fit(run_tutorial):
    text = run_tutorial("amplitude_fit")
    for name, true in [("rho_size", 0.8), ("rho_phase", 1.0), ("n_produced", 24_000), ("asymmetry", 0.05)]:
        value, error, *_ = parse_numbers(text, name)
        assert abs(value - true) < 3 * error


def test_mass_fit(run_tutorial):
    text = run_tutorial("mass_fit")
    for name, true in [("shift", 4), ("smear", 10), ("n_signal", 1000)]:
        value, error, *_ = parse_numbers(text, name)
        assert abs(value - true) < 3 * error < true


def test_search(run_tutorial):
    text = run_tutorial("search")
    value, error = parse_numbers(text, "mu =")
    observed, _, expected, _ = parse_numbers(text, "significance")
    assert abs(value - 1) < 2 * error < 1.2
    assert abs(observed - expected) < 2 < expected
    assert parse_numbers(text, "mu <")[0] == pytest.approx(value + 1.9 * error, abs=0.4 * error)
    assert parse_numbers(text, "total")[0] == pytest.approx(error, abs=0.01)


def test_pid_correction(run_tutorial):
    text = run_tutorial("pid_correction")
    truth, before, after = (
        parse_numbers(text, start)[0] for start in ("truth", "simulation", "transported and reweighted")
    )
    assert abs(after - truth) < 0.01 < 0.1 < before - truth


def test_angular_fit(run_tutorial):
    text = run_tutorial("angular_fit")
    (ignored, *_), (value, error, *_) = (
        parse_numbers(text, start) for start in ("efficiency ignored", "with the efficiency")
    )
    assert abs(value - 0.6) < 3 * error
    assert ignored - value > 2 * error


def test_towers(run_tutorial):
    text = run_tutorial("towers", "--trainings", 1)
    ideal, static, gem, _ = parse_numbers(text, "rings of widths 0.1 and 0.3")
    assert static < gem - 0.02 < ideal


def test_meerkat_examples(run_tutorial):
    flat, shaped, automatic = parse_numbers(run_tutorial("meerkat_examples"), "Edge peak")
    assert max(shaped, automatic) < flat / 2


def test_sweights(run_tutorial):
    assert parse_numbers(run_tutorial("sweights"), "12000 events,")[0] == pytest.approx(6000, rel=0.05)


def test_tag_and_probe(run_tutorial):
    text = run_tutorial("tag_and_probe")
    for name in ("loose:", "tight / loose:"):
        deviation, band = parse_numbers(text, name)
        assert deviation < 2 * band < 0.03


def test_toy_study(run_tutorial):
    _, _, mean, _, width, *_ = parse_numbers(
        run_tutorial("toy_study", "--toys", 60).partition("corrected")[2], "fraction"
    )
    assert (mean, width) == (pytest.approx(0, abs=0.4), pytest.approx(1, abs=0.28))  # 3 standard errors


def test_efficiency_from_momenta(run_tutorial):
    mean, percent = parse_numbers(run_tutorial("efficiency_from_momenta"), "Saved efficiency_from_momenta.rkde.")
    assert (mean, percent) == (pytest.approx(1, abs=0.002), pytest.approx(0, abs=1.5))


@pytest.mark.filterwarnings("ignore::zfit_relkde.ForbiddenEventsWarning")
def test_tutorials_on_other_programs_files(run_tutorial, external_data_directory):
    decay = [
        "--branches",
        "m13Sq",
        "m23Sq",
        "--pairs",
        "ac",
        "bc",
        "--masses",
        5.27934,
        *[0.493677] * 3,
        "--symmetric",
        "fold",
    ]
    assert "fitted(" in run_tutorial("dalitz_fit", f"{external_data_directory}/gen-3K.root:genResults", *decay)
    assert "4106 events" in run_tutorial("sweights", external_data_directory / "peakdata6.csv")
    assert "mean 1.000" in run_tutorial(
        "efficiency_from_momenta", f"{external_data_directory}/PhaseSpaceSimulation.root:PhaseSpaceTree"
    )
