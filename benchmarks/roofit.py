"""The whole analyses in RooFit, with mirrored RooKeysPdf templates. It prints their warm times in seconds, as JSON."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import mass_fit
import numpy as np
import ROOT
from timing import measure_seconds

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
_FIT_OPTIONS = {"PrintLevel": -1, "Save": True, "Extended": True}


def _add_template(
    workspace: Any, name: str, sample: np.ndarray, variable: Any, argument: Any, weights: Any = None
) -> None:
    columns = {variable.GetName(): sample, "weight": np.ones(len(sample)) if weights is None else weights}
    events = ROOT.RooDataSet.from_numpy(columns, [variable], weight_name="weight")
    pdf = ROOT.RooKeysPdf(name, name, argument, variable, events, ROOT.RooKeysPdf.MirrorBoth)
    workspace.Import(pdf, RecycleConflictNodes=True)


def prepare_search_toy(seed: int) -> Callable[[], Any]:
    """Return a function that runs one toy: it draws the data and both samples, builds the templates, and fits."""

    def build_workspace(samples: list[np.ndarray]) -> Any:
        workspace = ROOT.RooWorkspace()
        mass = workspace.factory("m[{}, {}]".format(*mass_fit.FIT_RANGE))
        for i, sample in enumerate(samples):
            _add_template(workspace, f"t{i}", sample, mass, mass)
        workspace.factory(
            "SUM::model(s[100, -1e3, 1e4] * Gaussian(m, 5280, 17), a[18000, 0, 1e5] * t0, b[1500, 0, 1e5] * t1, "
            "c[1000, 0, 1e5] * Exponential(m, -0.002))"
        )
        return workspace

    samples = mass_fit.draw_search_samples(seed)[0]
    truth = build_workspace(samples)

    def run_toy() -> Any:
        toy_samples = [
            truth[f"t{i}"].generate({truth["m"]}, len(sample)).to_numpy()["m"] for i, sample in enumerate(samples)
        ]
        data = truth["model"].generate({truth["m"]}, Extended=True)
        workspace = build_workspace(toy_samples)
        return workspace["model"].fitTo(data, **_FIT_OPTIONS)

    return run_toy


def prepare_simultaneous_fit(seed: int, factor: int = 1) -> Callable[[], Any]:
    """Return a function that fits a new model from its initial values, Hesse included."""
    workspace = ROOT.RooWorkspace()
    data = {}
    mass = workspace.factory("m[{}, {}]".format(*mass_fit.FIT_RANGE))
    template_mass = ROOT.RooRealVar("x", "x", *mass_fit.TEMPLATE_RANGE)
    mass.setBins(1000, "cache")
    workspace.factory("Gaussian::resolution(m, shift[0, -20, 20], smear[8, 0.1, 30])")
    workspace.factory("Gaussian::peak(m, mean[5280, 5250, 5310], width[17, 5, 40])")
    for i, (samples, events) in enumerate(mass_fit.draw_simultaneous_samples(seed)):
        for k, sample in enumerate(samples):
            _add_template(workspace, f"t{i}{k}", sample, template_mass, mass)
        components = [f"FCONV::c{i}{k}(m, t{i}{k}, resolution)" for k in range(len(samples))]
        components += ["peak", f"Exponential::e{i}(m, slope{i}[-0.002, -0.01, 0.01])"]
        terms = ", ".join(
            f"n{i}{k}[{2000 * factor}, 0, {20_000 * factor}] * {component}" for k, component in enumerate(components)
        )
        workspace.factory(f"SUM::model{i}({terms})")
        events = mass_fit.enlarge_sample(events, factor) if factor > 1 else events
        data[f"part{i}"] = ROOT.RooDataSet.from_numpy({"m": events}, [mass])
    workspace.factory("SIMUL::model(category[part0, part1], part0=model0, part1=model1)")
    combined_data = ROOT.RooDataSet("data", "data", {mass}, Index=workspace["category"], Import=data)
    return lambda: workspace["model"].fitTo(combined_data, **_FIT_OPTIONS)


def _build_categories(seed: int) -> tuple[Any, Any]:
    """Return the workspace and the data."""
    workspace = ROOT.RooWorkspace()
    mass = workspace.factory("m[{}, {}]".format(*mass_fit.CATEGORY_RANGE))
    shifted_mass = workspace.factory("expr::shifted('m - shift', m, shift[0, -3, 3])")
    template_mass = ROOT.RooRealVar("x", "x", *mass_fit.CATEGORY_TEMPLATE_RANGE)
    workspace.factory("strength[1, 0, 10]")
    signal_yield, background_yield = mass_fit.CATEGORY_YIELDS
    data = {}
    for i, (signal, background, events) in enumerate(mass_fit.draw_category_samples(seed)):
        _add_template(workspace, f"s{i}", signal[0], template_mass, shifted_mass, signal[1])
        _add_template(workspace, f"b{i}", background[0], mass, mass, background[1])
        workspace.factory(f"prod::ns{i}(strength, {signal_yield})")
        workspace.factory(f"expr::nb{i}('{background_yield} * pow(1.1, theta{i})', theta{i}[0, -5, 5])")
        workspace.factory(f"SUM::sum{i}(ns{i} * s{i}, nb{i} * b{i})")
        workspace.factory(f"PROD::model{i}(sum{i}, Gaussian::constraint{i}(theta{i}, 0, 1))")
        data[f"part{i}"] = ROOT.RooDataSet.from_numpy({"m": events}, [mass])
    workspace.factory("SIMUL::model(category[part0, part1, part2], part0=model0, part1=model1, part2=model2)")
    return workspace, ROOT.RooDataSet("data", "data", {mass}, Index=workspace["category"], Import=data)


def prepare_category_fit(seed: int) -> Callable[[], Any]:
    """Return a function that fits a new model from its initial values, Hesse included."""
    workspace, data = _build_categories(seed)
    return lambda: workspace["model"].fitTo(data, **_FIT_OPTIONS)


def prepare_category_limit(seed: int) -> Callable[[], Any]:
    """Return a function that prints RooStats' asymptotic CLs limit, with the shift fixed at 0."""
    workspace, data = _build_categories(seed)
    workspace["shift"].setConstant(True)
    hypotheses = []
    for strength in (0, 1):
        workspace["strength"].setVal(strength)
        config = ROOT.RooStats.ModelConfig(f"strength_{strength}", workspace)
        config.SetPdf("model")
        config.SetObservables("m,category")
        config.SetParametersOfInterest("strength")
        config.SetNuisanceParameters("theta0,theta1,theta2")
        config.SetSnapshot(ROOT.RooArgSet(workspace["strength"]))
        hypotheses.append(config)

    def print_limit() -> None:
        workspace["strength"].setVal(1)
        ROOT.RooStats.AsymptoticCalculator.SetPrintLevel(-1)
        calculator = ROOT.RooStats.AsymptoticCalculator(data, *hypotheses)
        calculator.SetOneSided(True)
        inverter = ROOT.RooStats.HypoTestInverter(calculator)
        inverter.UseCLs(True)
        inverter.SetFixedScan(60, 0.1, 2)
        scan = inverter.GetInterval()
        print(f"RooStats: {scan.UpperLimit():.4g}; expected {scan.GetExpectedUpperLimit(0):.4g}", file=sys.stderr)

    return print_limit


def main() -> None:
    def measure_warm_fit(prepare: Callable[[int], Callable[[], Any]]) -> float:
        return min(measure_seconds(prepare(0), 1)[0] for _ in range(3))

    seconds = {
        "search toy": statistics.median(measure_seconds(prepare_search_toy(0), 20)),
        "simultaneous": measure_warm_fit(prepare_simultaneous_fit),
        "simultaneous x 50": measure_seconds(prepare_simultaneous_fit(0, 50), 1)[0],
        "categories": measure_warm_fit(prepare_category_fit),
        "categories limit": measure_warm_fit(prepare_category_limit),
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
