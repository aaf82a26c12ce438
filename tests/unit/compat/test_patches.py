"""The patches of zfit's classes. The HS3 patches are tested with the file formats."""

import numpy as np
import zfit
from reference import UNIT_INTERVAL

from zfit_relkde.compat.internals import create_union_space
from zfit_relkde.compat.patches import IN_CONVOLUTION, install_patches


def test_patches_are_installed_only_once():
    patched_method = zfit.pdf.FFTConvPDFV1._unnormalized_pdf
    install_patches()
    assert zfit.pdf.FFTConvPDFV1._unnormalized_pdf is patched_method


def test_union_space_survives_pickling():
    space = create_union_space([zfit.Space("x", 0, 1), zfit.Space("x", 2, 3)])
    restored = zfit.dill.loads(zfit.dill.dumps(space))
    assert np.ravel(restored.inside(np.array([[0.5], [1.5], [2.5]]))).tolist() == [True, False, True]


def test_convolution_sets_flag_while_it_evaluates_children():
    flag_values = []

    class FlagRecorder(zfit.pdf.ZPDF):
        _PARAMS = ()

        def _unnormalized_pdf(self, x):
            flag_values.append(IN_CONVOLUTION.get())
            return 1 + 0 * x.unstack_x()

    kernel = zfit.pdf.Gauss(0, 0.02, obs=zfit.Space("x", -0.1, 0.1))
    convolution = zfit.pdf.FFTConvPDFV1(FlagRecorder(obs=UNIT_INTERVAL.space), kernel, n=50)
    convolution.pdf([0.5], norm=False)
    assert set(flag_values) == {True}
