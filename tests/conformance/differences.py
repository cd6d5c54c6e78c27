"""Where docs/numerics.md lets a result differ from the CPU provider's, and nowhere else."""

import re

import numpy as np
from onnx import helper

RANDOM = r"Random.*|Bernoulli|Multinomial|Dropout"
NAN_WINS = r"(Reduce|Arg)(Max|Min)|Hardmax|TopK|.*MaxPool"
NAN_SPREADS = r".*Conv.*|Resize|Upsample|GridSample|RoiAlign|LSTM|GRU|RNN|LRN|DFT|STFT"
MAKES_INTEGERS = r"Cast|CastLike|.*QuantizeLinear|QLinear.*|OneHot"

# Refusals of nodes that break ONNX's rules, but that the CPU provider runs anyway.
BROKEN_RULES = [
    r"axis -?\d+ is out of range",
    r"has shape \[.*\], not ",
    r"has (rank \d+|\d+ values), not ",
    r"has a negative size",
    r"must be (positive|0 or 1)",
    r"the kernel is empty",
    r"the length 0 is not between",
    r"the range has too many elements",
    r"K is \d+, but the axis has",
    r"a size is computed as -?nan",
    r"a tensor of rank 0 has no axis",
    r"cannot rotate \d*[13579] elements",
    r"must have exactly one element",
    r"axis \d+ is given twice",
    r"there are \d+ sizes for \d+ axes",
    r"CenterCropPad.*a size overflows",
]


def breaks_a_rule(message):
    return any(re.search(rule, message) for rule in BROKEN_RULES)


def _has_extremes(array):
    return "float" in array.dtype.name and not (np.abs(array.astype(np.float64)) < 1e19).all()


def may_differ(node, inputs, expected):
    def is_one_of(pattern):
        return re.fullmatch(pattern, node.op_type) is not None

    arrays = list(inputs.values())
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if any(isinstance(value, float) and not np.isfinite(value) for value in attributes.values()):
        return True
    if is_one_of(RANDOM):
        return node.op_type != "Dropout" or len(arrays) == 3  # only in training
    if is_one_of(f"{NAN_WINS}|{NAN_SPREADS}") and any(map(_has_extremes, arrays)):
        return True
    if is_one_of("Unique"):
        return bool((arrays[0] != arrays[0]).any())
    if is_one_of("TopK"):
        return attributes.get("sorted", 1) != 1
    if is_one_of(MAKES_INTEGERS) and "int" in expected[0].dtype.name:
        return any(map(_has_extremes, arrays))
    if is_one_of(r"Reduce.*|Arg.*|.*Pool"):
        return arrays[0].size == 0
    if is_one_of("Pow") and arrays[0].dtype.kind == "i":
        with np.errstate(all="ignore"):
            exact = arrays[0].astype(np.float64) ** arrays[1]
        return not (np.abs(exact) < np.iinfo(arrays[0].dtype).max).all()
    if is_one_of(r"Scatter(Elements|ND)?|MaxUnpool") and "reduction" not in attributes:
        indices = arrays[1]
        places = indices.reshape(-1, indices.shape[-1] if node.op_type == "ScatterND" else 1)
        return len(np.unique(places, axis=0)) < len(places)
    return is_one_of("ReverseSequence") and min(attributes.values(), default=0) < 0
