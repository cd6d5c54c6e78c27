"""Noise, windows and n-gram counts."""

import numpy as np
import pytest

from harness import Session, check, make_model, node

COUNT = 40001
MARGIN = 5 / np.sqrt(COUNT)  # five standard errors of the mean of unit noise


def draw(operator, inputs=None, weights=None, outputs="y"):
    return Session(make_model(operator, inputs or {}, weights, outputs)).run(inputs or {})


def test_uniform_noise_is_uniform_and_uncorrelated():
    (y,) = draw(node("RandomUniform", "", shape=[COUNT], low=2.0, high=4.0, seed=1.0))
    assert y.min() >= 2 and y.max() <= 4
    assert np.abs(np.sort(y) - np.linspace(2, 4, COUNT)).max() < MARGIN
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < MARGIN


def test_normal_noise_has_its_moments():
    like = {"x": np.zeros(COUNT, np.float32)}
    z = (draw(node("RandomNormalLike", "x", mean=3.0, scale=2.0, seed=1.0), like)[0] - 3) / 2
    assert abs(z.mean()) < MARGIN and abs(z.std() - 1) < MARGIN
    assert abs(np.mean(z**4) - 3) < 10 * MARGIN


@pytest.mark.parametrize("seed", [{}, {"seed": 5.0}])
def test_runs_draw_anew_from_one_plan_and_only_a_seed_repeats_them(seed):
    model = make_model(node("RandomUniform", "", shape=[16], **seed), {})
    first, second = Session(model), Session(model)
    series = np.array([[session.run({})[0] for _ in range(3)] for session in (first, second)])
    assert len(np.unique(series[0], axis=0)) == 3
    assert np.array_equal(series[0], series[1]) == bool(seed)
    assert first.counters()["plans_built"] == 1


def test_unseeded_nodes_differ():
    a, b = draw([node("RandomNormal", "", name, shape=[16]) for name in "ab"], outputs="a,b")
    assert not np.array_equal(a, b)


def test_bernoulli_and_multinomial_frequencies():
    p = np.array([0, 0.2, 0.8], np.float32)
    (y,) = draw(node("Bernoulli", "p", seed=1.0), {"p": np.tile(p, (COUNT, 1))})
    np.testing.assert_allclose(y.mean(0), p, atol=MARGIN / 2)
    logits = np.log(p + 1e-30)[None]
    (y,) = draw(node("Multinomial", "x", sample_size=COUNT, seed=1.0), {"x": logits})
    np.testing.assert_allclose(np.bincount(y[0]) / COUNT, p, atol=MARGIN / 2)


def test_training_dropout_scales_what_it_keeps():
    inputs = {"x": np.ones(COUNT, np.float32), "r": np.array(0.75, np.float32), "t": np.array(True)}
    y, mask = draw(node("Dropout", "x,r,t", "y,m", seed=1), inputs, outputs="y,m")
    np.testing.assert_allclose(y, mask * 4, 1e-6)
    assert abs(mask.mean() - 0.25) < MARGIN / 2


@pytest.mark.parametrize("op", ["BlackmanWindow", "HammingWindow", "HannWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_long_windows(op, periodic):
    check(node(op, "n", periodic=periodic), {"n": np.array(1001)})


def test_mel_filters_of_a_speech_model():
    edges = {"low": np.array(20, np.float32), "high": np.array(7600, np.float32)}
    sizes = {"bins": np.array(80), "length": np.array(512), "rate": np.array(16000)}
    check(node("MelWeightMatrix", "bins,length,rate,low,high"), {**sizes, **edges})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_weighted_ngrams(mode):
    vectorizer = node(
        "TfIdfVectorizer",
        "x",
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[1, 9, 0, 1, 2, 2, 3, 1, 0],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 3, 0, 1, 2],
        weights=[0.5, 2.0, 3.0, 4.0, 5.0],
    )
    check(vectorizer, {"x": np.random.default_rng(0).integers(0, 4, (3, 301))})
