"""DFT and STFT, against NumPy in float64."""

import numpy as np
import pytest

from harness import Session, assert_close, make_model, node, random


def run(layer, inputs, weights=None):
    return Session(make_model(layer, inputs, weights)).run(inputs)[0]


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(
    ("n", "inverse"), [(1, 0), (61, 1), (400, 0), (1024, 1), (2310, 0), (630, 1), (67, 0), (134, 1)]
)
def test_any_length(n, inverse):
    x = random(3, n, 2)
    transform = np.fft.ifft if inverse else np.fft.fft
    expected = transform(x[..., 0].astype(np.float64) + 1j * x[..., 1])
    assert_close(run(node("DFT", "x", inverse=inverse), {"x": x}), parts(expected))


@pytest.mark.parametrize("n", [9, 30])
def test_real_signals_are_cut_or_padded_and_come_back(n):
    x = random(2, 20, 3, 1)
    sizes = {"n": np.array(n), "axis": np.array(1)}
    spectrum = run(node("DFT", "x,n,axis", onesided=1), {"x": x}, sizes)
    expected = np.fft.rfft(x[..., 0].astype(np.float64), n, axis=1)
    assert_close(spectrum, parts(expected))
    back = run(node("DFT", "x,n,axis", onesided=1, inverse=1), {"x": spectrum}, sizes)
    assert_close(back[..., 0], np.fft.irfft(expected, n, axis=1))


def test_stft():
    x, window = random(2, 1000, 1), np.hanning(60).astype(np.float32)
    y = run(node("STFT", "x,step,w"), {"x": x}, {"step": np.array(25), "w": window})
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 60, axis=1)[:, ::25]
    assert_close(y, parts(np.fft.rfft(frames.astype(np.float64) * window)))


def test_the_phase_of_a_constant_signal_is_a_number():
    sizes = {"step": np.array(4), "n": np.array(8)}
    y = run(node("STFT", "x,step,,n"), {"x": np.ones((1, 16, 1), np.float32)}, sizes)
    assert np.isfinite(y[..., 1] / y[..., 0]).all()
    assert np.abs(y[:, :, 1:]).max() < 1e-6
