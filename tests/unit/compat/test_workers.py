"""Models whose classes and functions exist only in the user's script reach a worker."""

import pickle

import numpy as np
import pytest
import zfit

from zfit_relkde.compat.workers import pickle_for_worker


def test_local_pdf_class_with_a_traced_method_is_pickled_by_value():
    class Line(zfit.pdf.ZPDF):
        _PARAMS = ("k",)
        _N_OBS = 1

        @zfit.z.function
        def _unnormalized_pdf(self, x):
            return 1 + self.params["k"] * x["x"]

    pdf = Line(obs=zfit.Space("x", 0, 1), k=zfit.Parameter("k", 2.0))
    points = np.array([0.25])
    assert float(pdf.pdf(points, norm=False)[0]) == pytest.approx(1.5)
    copy = pickle.loads(pickle_for_worker(pdf))
    copy.params["k"].set_value(4)
    assert [float(model.pdf(points, norm=False)[0]) for model in (pdf, copy)] == pytest.approx([1.5, 2])
