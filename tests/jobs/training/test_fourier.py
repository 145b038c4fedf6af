import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis.strategies import builds, integers
from numpy.testing import assert_allclose
from scipy.signal import correlate

from jobs.training.models.layers.axes import Axis
from jobs.training.models.layers.fourier import pays_off, transforms, would_drown
from tests.jobs.training.golden.cases import case, initial_weights, layers
from tests.support.trainers import DEVICE_KIND


@given(builds(Axis, integers(1, 20), integers(1, 9), integers(0, 9), *[integers(1, 3)] * 2))
def test_the_product_of_spectra_is_the_correlation(axis):
    random = np.random.default_rng(0)
    x, w = random.normal(size=axis.size), random.normal(size=axis.kernel)
    padded, spread = np.pad(x, axis.padding), np.zeros(axis.dilation * (axis.kernel - 1) + 1)
    spread[:: axis.dilation] = w
    assume(len(spread) <= len(padded))

    signal, taps, inverse = transforms(axis)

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


@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e20, -9999])
def test_a_fill_value_would_drown_its_image_but_ordinary_data_does_not(fill):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, 1000) / 255 * (random.random(1000) < 0.2)
    for values in pixels, random.normal(size=1000), random.exponential(size=1000) ** 2:
        assert not would_drown(values.astype(np.float32))
    assert not would_drown(np.zeros(9, np.float32))
    for share in 0.001, 0.9:
        filled = np.where(np.arange(1000) < 1000 * share, fill, pixels)
        assert would_drown(filled.astype(np.float32))


def test_a_batch_with_a_fill_value_gets_what_the_direct_convolution_gives(trainer):
    x = np.random.default_rng(0).random((48, 24, 12, 12), np.float32)
    x[16:32, 0, 0, 0], x[47, 0, 0, 0] = 1e20, np.inf
    weights = initial_weights({"0.weight": (32, 24, 5, 5)})
    y = np.tanh(
        [
            [
                correlate(image.astype(float), kernel, "valid", "direct")[0]
                for kernel in weights["0.weight"]
            ]
            for image in x[:32]
        ]
    )
    _, spec = case(
        network=layers({"type": "conv2d", "channels": 32, "kernel": 5, "bias": False}, "tanh"),
        data={"global_batch_size": 16, "shuffle": False, "validation": {"every_steps": 3}},
        loss={"type": "l1"},
        optimizer={"type": "sgd", "lr": 0},
        stop={"steps": 4},
    )
    data, held = {"x": x, "y": np.concatenate([y, y[:16]])}, {"x": x[:32], "y": y}
    result = trainer.train(spec, data, validation=held, weights=weights)

    assert ("Convolving by Fourier" in result.logs[0]) == (DEVICE_KIND == "cpu")
    assert_allclose(result["loss"], [0, 0, np.nan, 0], atol=1e-5)
    assert_allclose(result["val_mae"], 0, atol=1e-5)
