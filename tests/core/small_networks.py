"""Small networks with open sizes, spelled as exporters spell them."""

import numpy as np

from harness import make_model, node, random

HIDDEN, HEADS = 64, 4


def encoder(layers):
    """BERT layers as exporters write them, for any batch and length."""
    nodes = [node("Gather", "table,ids", "h0")]
    weights = {
        "table": random(50, HIDDEN),
        "split": np.array([0, 0, HEADS, -1]),
        "merge": np.array([0, 0, HIDDEN]),
        "scale": np.array(4, np.float32),
        "ones": np.ones(HIDDEN, np.float32),
    }

    def linear(x, y, inputs, outputs):
        weights[f"{y}.w"] = random(inputs, outputs, seed=len(weights)) / 8
        weights[f"{y}.b"] = random(outputs, seed=len(weights))
        nodes.extend([node("MatMul", f"{x},{y}.w", f"{y}.m"), node("Add", f"{y}.m,{y}.b", y)])

    for n in range(layers):
        for name, perm in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])]:
            linear(f"h{n}", f"{name}{n}", HIDDEN, HIDDEN)
            nodes.append(node("Reshape", f"{name}{n},split", f"{name}{n}.r"))
            nodes.append(node("Transpose", f"{name}{n}.r", f"{name}{n}.t", perm=perm))
        nodes += [
            node("MatMul", f"q{n}.t,k{n}.t", f"s{n}"),
            node("Div", f"s{n},scale", f"s{n}.d"),
            node("Add", f"s{n}.d,mask", f"s{n}.m"),
            node("Softmax", f"s{n}.m", f"p{n}"),
            node("MatMul", f"p{n},v{n}.t", f"c{n}"),
            node("Transpose", f"c{n}", f"c{n}.t", perm=[0, 2, 1, 3]),
            node("Reshape", f"c{n}.t,merge", f"c{n}.r"),
        ]
        linear(f"c{n}.r", f"o{n}", HIDDEN, HIDDEN)
        nodes.append(node("Add", f"o{n},h{n}", f"a{n}"))
        nodes.append(node("LayerNormalization", f"a{n},ones", f"n{n}"))
        linear(f"n{n}", f"u{n}", HIDDEN, 4 * HIDDEN)
        nodes.append(node("Gelu", f"u{n}", f"g{n}"))
        linear(f"g{n}", f"d{n}", 4 * HIDDEN, HIDDEN)
        nodes.append(node("Add", f"d{n},n{n}", f"e{n}"))
        nodes.append(node("LayerNormalization", f"e{n},ones", f"h{n + 1}"))
    shapes = {"ids": ["batch", "length"], "mask": ["batch", 1, 1, "length"]}
    return make_model(nodes, tokens(1, 1), weights, f"h{layers}", shapes=shapes)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(0, 50, (batch, length))
    return {"ids": ids, "mask": random(batch, 1, 1, length)}


def convolutional():
    """A detector in small: strides, a depthwise layer, squeeze and excitation, and a merge."""
    nodes = [
        node("Conv", "x,stem", "a", pads=[1] * 4, strides=[2, 2]),
        node("HardSwish", "a", "fine"),
        node("Conv", "fine,depthwise", "b", pads=[2] * 4, strides=[2, 2], group=16),
        node("GlobalAveragePool", "b", "mean"),
        node("Conv", "mean,excite", "c"),
        node("Sigmoid", "c", "gain"),
        node("Mul", "b,gain", "d"),
        node("Conv", "d,mix", "e", pads=[1] * 4),
        node("MaxPool", "e", "coarse", kernel_shape=[3, 3], pads=[1] * 4),
        node("Shape", "fine", "size"),
        node("Resize", "coarse,,,size", "f", mode="nearest"),
        node("Concat", "f,fine", "g", axis=1),
        node("ConvTranspose", "g,head", "y", strides=[2, 2]),
    ]
    sizes = {
        "stem": (16, 3, 3, 3),
        "depthwise": (16, 1, 5, 5),
        "excite": (16, 16, 1, 1),
        "mix": (16, 16, 3, 3),
        "head": (32, 2, 2, 2),
    }
    weights = {name: random(*shape) / 6 for name, shape in sizes.items()}
    shapes = {"x": [None, 3, None, None]}
    return make_model(nodes, {"x": random(1, 3, 1, 1)}, weights, shapes=shapes)


def decoder():
    """One layer whose cache grows by Concat, with a causal mask made from the two lengths."""
    nodes = []
    for name in "qkv":
        nodes += [
            node("MatMul", f"x,w{name}", f"{name}.m"),
            node("Reshape", f"{name}.m,split", f"{name}.r"),
            node("Transpose", f"{name}.r", name, perm=[0, 2, 1, 3]),
        ]
    nodes += [
        node("Concat", "past_keys,k", "keys", axis=2),
        node("Concat", "past_values,v", "values", axis=2),
        node("Shape", "past_keys", "past_shape"),
        node("Gather", "past_shape,two", "past"),
        node("Shape", "keys", "keys_shape"),
        node("Gather", "keys_shape,two", "total"),
        node("Range", "past,total,one", "positions"),
        node("Unsqueeze", "positions,last", "rows"),
        node("Range", "zero,total,one", "columns"),
        node("LessOrEqual", "columns,rows", "visible"),
        node("Transpose", "keys", "keys.t", perm=[0, 1, 3, 2]),
        node("MatMul", "q,keys.t", "scores"),
        node("Where", "visible,scores,lowest", "masked"),
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares,values", "context"),
        node("Transpose", "context", "context.t", perm=[0, 2, 1, 3]),
        node("Reshape", "context.t,merge", "context.r"),
        node("MatMul", "context.r,wo", "out"),
        node("Add", "out,x", "sum"),
        node("LayerNormalization", "sum,ones"),
    ]
    weights = {f"w{name}": random(HIDDEN, HIDDEN, seed=ord(name)) / 16 for name in "qkvo"}
    weights |= {"split": [0, 0, HEADS, -1], "merge": [0, 0, HIDDEN], "last": [1]}
    weights |= {"zero": 0, "one": 1, "two": 2}
    weights |= {"lowest": np.float32(-1e30), "ones": np.ones(HIDDEN, np.float32)}
    cache = ["batch", HEADS, "past", HIDDEN // HEADS]
    shapes = {"x": ["batch", "new", HIDDEN], "past_keys": cache, "past_values": cache}
    return make_model(nodes, turn(1, 1, 1), weights, "y,keys,values", shapes=shapes)


def turn(batch, new, past):
    cache = (batch, HEADS, past, HIDDEN // HEADS)
    return {
        "x": random(batch, new, HIDDEN),
        "past_keys": random(*cache),
        "past_values": random(*cache, seed=1),
    }
