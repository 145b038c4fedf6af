"""Shape inference against counting by hand, and the split of a batch against its definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.spec.errors import SpecError
from jobs.spec.layers import Conv, ConvTranspose, Pool, Reshape
from jobs.spec.shapes import plan_layer
from jobs.spec.timeline import Timeline, passes

seeded = settings(derandomize=True, deadline=None, database=None)
sizes, small, margins = st.integers(1, 12), st.integers(1, 4), st.integers(0, 3)


def output_shape(layer, shape):
    return plan_layer(layer, shape, name="layer", field="layer").output_shape


def windows(size, kernel, stride, padding, dilation=1):
    starts = range(-padding, size + padding, stride)
    return sum(start + dilation * (kernel - 1) < size + padding for start in starts)


@seeded
@given(st.tuples(sizes, sizes), st.tuples(small, small), small, st.tuples(margins, margins), small)
def test_a_convolution_has_one_output_for_each_window_that_fits(
    size, kernel, stride, padding, dilation
):
    layer = Conv(
        type="conv2d", channels=5, kernel=kernel, stride=stride, padding=padding, dilation=dilation
    )
    counted = [windows(size[i], kernel[i], stride, padding[i], dilation) for i in (0, 1)]
    if all(counted):
        assert output_shape(layer, (2, *size)) == (5, *counted)
    else:
        with pytest.raises(SpecError, match="does not fit"):
            output_shape(layer, (2, *size))


@seeded
@given(st.integers(4, 12), small, st.none() | small, st.booleans())
def test_pooling_has_one_output_for_each_window(size, kernel, stride, pads):
    padding = kernel // 2 * pads
    layer = Pool(type="avg_pool1d", kernel=kernel, stride=stride, padding=padding)
    assert output_shape(layer, (3, size)) == (3, windows(size, kernel, stride or kernel, padding))


@seeded
@given(st.integers(8, 12), small, small, margins, margins)
def test_a_convolution_undoes_the_shape_of_its_transpose(size, kernel, stride, padding, extra):
    options = {"channels": 1, "kernel": kernel, "stride": stride, "padding": padding}
    grown = output_shape(ConvTranspose(output_padding=extra % stride, **options), (1, size, size))
    assert output_shape(Conv(type="conv2d", **options), grown) == (1, size, size)


@seeded
@given(
    st.lists(small, min_size=1, max_size=3), st.lists(st.integers(-1, 4), min_size=1, max_size=3)
)
def test_reshape_accepts_what_numpy_accepts(shape, wanted):
    try:
        expected = np.empty(shape).reshape(wanted).shape
    except ValueError:
        with pytest.raises(SpecError):
            output_shape(Reshape(shape=wanted), tuple(shape))
    else:
        assert output_shape(Reshape(shape=wanted), tuple(shape)) == expected


@seeded
@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 6))
def test_passes_take_each_row_once_and_in_order(rows, devices, accumulate):
    by_device = passes(rows, devices, accumulate)
    taken = [[row for part in device for row in part] for device in by_device]
    assert taken == [share.tolist() for share in np.array_split(range(rows), devices)]
    assert {len(device) for device in by_device} == {min(accumulate, len(taken[0]))}
    assert all(by_device[0])


@seeded
@given(st.lists(st.tuples(sizes, margins), max_size=3), small)
def test_each_stretch_of_steps_is_closed_by_its_last_step_that_runs(gaps, period):
    left_out = tuple(sorted((first, first + length) for first, length in gaps))
    timeline = Timeline(
        batch_size=1, rows_per_epoch=9, steps_per_epoch=9, total_steps=14, left_out=left_out
    )
    running = [step for step in range(1, 15) if not any(a <= step <= b for a, b in left_out)]
    assert [timeline.step_after(step) for step in [0, *running][:-1]] == running
    last_of_each = {(step - 1) // period: step for step in running}
    assert [step for step in running if timeline.closes_period(step, period)] == list(
        last_of_each.values()
    )
