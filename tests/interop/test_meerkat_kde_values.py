"""`RelativeKDE` against values that Meerkat computed for the same sample."""

import pandas as pd
import pytest
from reference import D0_DECAY, compute_rms_difference

import zfit_relkde as rk


@pytest.mark.parametrize(("column", "formula"), [("kde_flat", None), ("kde_relative", "1+2*exp(-m2bc)")])
def test_relative_kde_matches_meerkat(external_data_directory, column, formula):
    sample = pd.read_csv(external_data_directory / "meerkat/dalitz_sample.csv")
    meerkat_values = pd.read_csv(external_data_directory / "meerkat/dalitz_values.csv")
    dalitz = rk.DalitzPhaseSpace(("m2ab", "m2bc"), **D0_DECAY)
    approximation = None if formula is None else rk.FormulaPDF(formula, obs=dalitz)

    pdf = rk.RelativeKDE(sample, obs=dalitz, bandwidth=(0.3, 0.2), approximation=approximation)

    assert compute_rms_difference(pdf.pdf(meerkat_values), meerkat_values[column].to_numpy()) < 0.01
