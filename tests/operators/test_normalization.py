"""Normalisations, at sizes that take each of their paths."""

import numpy as np
import pytest

from harness import Session, assert_close, assert_matches_cpu, check, make_model, node, random

MICROSOFT = {"domain": "com.microsoft"}


def run(nodes, inputs, weights=None, outputs="y"):
    return Session(make_model(nodes, inputs, weights, outputs)).run(inputs)


def affine(channels, dtype=np.float32):
    return {"g": random(channels, dtype=dtype), "b": random(channels, dtype=dtype, seed=1)}


def standardized(x, groups):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    centred = rows - rows.mean(-1, keepdims=True)
    return (centred / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)


@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (2, 3, 2049), (1, 4, 9, 17, 19), (0, 3, 4)])
def test_instance_norm(shape):
    check(node("InstanceNormalization", "x,g,b"), {"x": random(*shape)}, affine(shape[1]))


def test_instance_norm_follows_a_changing_length():
    layer = node("InstanceNormalization", "x,g,b")
    model = make_model(layer, {"x": random(1, 2, 9)}, affine(2), shapes={"x": [1, 2, "n"]})
    session = Session(model)
    for length in (9, 2100, 2305):
        assert_matches_cpu(session, model, {"x": random(1, 2, length)})


def test_f16_instance_norm_does_not_overflow():
    x = np.resize(np.float16([10, 30]), (1, 2, 128, 128))
    weights = {"g": np.ones(2, np.float16), "b": np.zeros(2, np.float16)}
    [y] = run(node("InstanceNormalization", "x,g,b"), {"x": x}, weights)
    np.testing.assert_array_equal(y, (x - 20) / 10)


@pytest.mark.parametrize(("mean", "outlier", "tolerance"), [(10000, 0, 1e-2), (0, 1000, 1e-4)])
def test_group_norm_keeps_its_variance(mean, outlier, tolerance):
    x = random(1, 4, 50, 50) + np.float32(mean)
    x[:, :, 0, 0] += outlier
    weights = {"g": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    [y] = run(node("GroupNormalization", "x,g,b", num_groups=2), {"x": x}, weights)
    assert_close(y, standardized(x, 2), tolerance)


def test_group_norm_as_pytorch_exports_it():
    nodes = [
        node("Conv", "x,w", "c"),
        node("Reshape", "c,grouped", "r"),
        node("InstanceNormalization", "r,g,b", "n"),
        node("Reshape", "n,whole"),
    ]
    shapes = {"grouped": np.array([2, 4, -1]), "whole": np.array([2, 12, 30, 31])}
    check(nodes, {"x": random(2, 8, 30, 31)}, {"w": random(12, 8, 1, 1), **shapes, **affine(4)})


@pytest.mark.parametrize("skip_shape", [(2, 33, 35, 8), (2, 1, 1, 8), (2, 8)])
def test_skip_group_norm(skip_shape):
    inputs = {"x": random(2, 33, 35, 8), "skip": random(*skip_shape, seed=2)}
    weights = affine(8) | {"bias": random(8, seed=3)}
    layer = node("SkipGroupNorm", "x,g,b,skip,bias", "y,s", groups=2, activation=1, **MICROSOFT)
    y, total = run(layer, inputs, weights, "y,s")
    skip = inputs["skip"][:, None, None] if len(skip_shape) == 2 else inputs["skip"]
    assert_close(total, inputs["x"] + skip + weights["bias"])
    normal = np.moveaxis(standardized(np.moveaxis(total, -1, 1), 2), 1, -1)
    scaled = normal * weights["g"] + weights["b"]
    assert_close(y, scaled / (1 + np.exp(-scaled)))


def test_group_norm_with_channels_first():
    x, weights = random(2, 6, 3, 5), affine(6)
    layer = node("GroupNorm", "x,g,b", groups=3, activation=0, channels_last=0, **MICROSOFT)
    expected = standardized(x, 3) * weights["g"][:, None, None] + weights["b"][:, None, None]
    assert_close(run(layer, {"x": x}, weights)[0], expected)


def test_batch_norm_in_training():
    weights = affine(5) | {"m": random(5, seed=2), "v": np.abs(random(5, seed=3))}
    layer = node("BatchNormalization", "x,g,b,m,v", "y,mean,var", training_mode=1)
    check(layer, {"x": random(3, 5, 57, 53), **weights}, outputs="y,mean,var")


def test_skip_layer_norm():
    layer = node("SkipLayerNormalization", "x,skip,g,b,bias", "y,,,s", **MICROSOFT)
    inputs = {"x": random(2, 5, 130), "skip": random(1, 5, 130)}
    check(layer, inputs, affine(130) | {"bias": random(130, seed=2)}, "y,s")


def test_embed_layer_norm():
    ids = np.arange(10, dtype=np.int32).reshape(2, 5)
    inputs = {"ids": ids, "segments": ids % 2, "mask": (ids < 8).astype(np.int32)}
    tables = {"words": random(11, 36), "places": random(7, 36), "kinds": random(2, 36)}
    ports = "ids,segments,words,places,kinds,g,b,mask"
    layer = node("EmbedLayerNormalization", ports, "y,count,s", **MICROSOFT)
    session = check(layer, inputs, tables | affine(36), "y,count,s")
    with pytest.raises(Exception, match="EmbedLayerNormalization"):
        session.run(inputs | {"ids": ids + 5})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LogSoftmax", {"axis": 1}),
        ("LpNormalization", {"axis": 1, "p": 1}),
        ("MeanVarianceNormalization", {"axes": [1, 3]}),
        ("LRN", {"size": 5, "alpha": 0.3}),
    ],
)
def test_along_channels(op, attributes):
    check(node(op, "x", **attributes), {"x": random(2, 259, 3, 5)})


def test_a_label_out_of_range_fails_the_run():
    inputs = {"x": random(300, 7), "labels": np.arange(300) % 7}
    session = check(node("SoftmaxCrossEntropyLoss", "x,labels", ignore_index=2), inputs)
    with pytest.raises(Exception, match="SoftmaxCrossEntropyLoss"):
        session.run(inputs | {"labels": np.arange(300)})
