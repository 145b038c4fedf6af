import numpy as np
from hypothesis import assume, given
from hypothesis.strategies import builds, integers
from numpy.testing import assert_allclose

from jobs.training.layers.fourier import Axis, pays_off


@given(builds(Axis, integers(1, 20), integers(1, 9), integers(0, 9), *[integers(1, 3)] * 2))
def test_the_product_of_spectra_is_the_correlation(axis):
    random = np.random.default_rng(0)
    x, w = random.normal(size=axis.size), random.normal(size=axis.kernel)
    padded, spread = np.pad(x, axis.padding), np.zeros(axis.dilation * (axis.kernel - 1) + 1)
    spread[:: axis.dilation] = w
    assume(len(spread) <= len(padded))

    signal, taps, inverse = axis.transforms()

    expected = np.correlate(padded, spread)[:: axis.stride]
    assert_allclose((signal @ x) * (taps @ w) @ inverse, expected, atol=1e-12)
    assert len(signal) == axis.products


def test_only_layers_that_gain_and_fit_go_through_spectra():
    def chosen(size, kernel, inputs, outputs):
        return pays_off([Axis(size, kernel, kernel // 2, 1, 1)] * 2, 64, inputs, outputs)

    assert chosen(14, 5, 32, 64)
    assert not chosen(14, 1, 32, 64)
    assert not chosen(28, 5, 1, 32)
    assert not chosen(64, 7, 256, 256)
    assert not pays_off([Axis(1, 1, 0, 1, 1), Axis(8000, 513, 256, 1, 1)], 4, 64, 32)
