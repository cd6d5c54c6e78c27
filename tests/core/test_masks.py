"""Attention skips the keys that a mask hides, however the model made the mask."""

import numpy as np
import pytest

from harness import Session, assert_matches_cpu, make_model, node, random

TOKENS = 270
LOWEST = np.finfo(np.float32).min
BEHIND = np.subtract.outer(np.arange(TOKENS), np.arange(TOKENS))
HEADS = {name: random(1, 2, TOKENS, 8, seed=seed) for seed, name in enumerate("qkv")}


def attention(*masking):
    scores = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2]), node("MatMul", "q,kt", "s")]
    return [*scores, *masking, node("Softmax", "masked", "p"), node("MatMul", "p,v")]


def test_any_mask_that_comes_as_data():
    inputs = HEADS | {"mask": random(TOKENS, TOKENS)}
    model = make_model(attention(node("Add", "s,mask", "masked")), inputs)
    session = Session(model, profile="1")
    visible = {
        "causal": BEHIND >= 0,
        "window": abs(BEHIND) < 20,
        "ahead": BEHIND <= 0,
        "two islands": (abs(BEHIND) < 3) | (np.arange(TOKENS) < 2),
        "all": BEHIND < TOKENS,
        # With -inf these rows are NaN, and with the lowest float the mean of all the values.
        "rows with no key": (abs(BEHIND) < 20) & (np.arange(TOKENS)[:, None] % 100 > 17),
    }
    for shown in visible.values():
        for hidden, bias in [(-np.inf, 0), (LOWEST, 0), (-np.inf, inputs["mask"]), (-30, 0)]:
            mask = np.where(shown, bias, hidden).astype(np.float32)
            assert_matches_cpu(session, model, HEADS | {"mask": mask})
    survey, attending = session.kernels()
    assert "survey" in survey
    assert attending.startswith("attention")


@pytest.mark.parametrize("spelling", ["trilu", "range", "constant"])
def test_a_causal_mask_hides_values_unread(spelling):
    """Multiplied by its weight of zero, the NaN would reach every output."""
    weights = {"low": np.float32(-np.inf)}
    if spelling == "trilu":
        weights |= {"shape": np.array([TOKENS, TOKENS]), "one": np.array(1)}
        masking = [node("Expand", "low,shape", "full"), node("Trilu", "full,one", "mask")]
        masking += [node("Add", "s,mask", "masked")]
    elif spelling == "range":
        weights |= {"zero": np.array(0), "one": np.array(1), "end": np.array(TOKENS)}
        weights |= {"axis": np.array([1])}
        masking = [node("Range", "zero,end,one", "at"), node("Unsqueeze", "at,axis", "down")]
        masking += [node("Less", "down,at", "later"), node("Where", "later,low,s", "masked")]
    else:
        weights = {"mask": np.where(BEHIND >= 0, 0, -np.inf).astype(np.float32)}
        masking = [node("Add", "s,mask", "masked")]
    model = make_model(attention(*masking), HEADS, weights)
    session = Session(model, profile="1", optimize=False)
    assert_matches_cpu(session, model, HEADS)
    assert len(session.kernels()) == 1
    values = HEADS["v"].copy()
    values[:, :, -1] = np.nan
    (y,) = session.run(HEADS | {"v": values})
    assert np.isfinite(y[:, :, :128]).all()
    assert np.isnan(y[:, :, -1]).all()
