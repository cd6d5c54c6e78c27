"""A tiny untrained sentence encoder, for when the published model cannot be downloaded.

Each word gets a random vector, so it matches sentences by their shared words, not by meaning.
"""

import re
import zlib

import numpy as np
import onnx

VOCABULARY = 4096
WIDTH = 256

GRAPH = f"""
<ir_version: 10, opset_import: ["": 20]>
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask)
    => (float[batch, length, {WIDTH}] last_hidden_state)
<int64[1] query_axis = {{1}}, float one = {{1}}, float blocked = {{-10000}}> {{
    words = Gather(embeddings, input_ids)
    queries = MatMul(words, query_weights)
    keys = Transpose<perm = [0, 2, 1]>(words)
    scores = MatMul(queries, keys)
    kept = Cast<to = 1>(attention_mask)
    padding = Sub(one, kept)
    penalty = Mul(padding, blocked)
    penalty_rows = Unsqueeze(penalty, query_axis)
    masked = Add(scores, penalty_rows)
    attention = Softmax(masked)
    context = MatMul(attention, words)
    mixed = Add(words, context)
    last_hidden_state = LayerNormalization(mixed, norm_scale)
}}
"""


def generate_model() -> bytes:
    random = np.random.default_rng(0)
    weights = {
        "embeddings": random.standard_normal((VOCABULARY, WIDTH)),
        "query_weights": random.standard_normal((WIDTH, WIDTH)) / WIDTH,
        "norm_scale": np.ones(WIDTH),
    }
    model = onnx.parser.parse_model(GRAPH)
    for name, values in weights.items():
        tensor = onnx.numpy_helper.from_array(values.astype(np.float32), name)
        model.graph.initializer.append(tensor)
    return bytes(model.SerializeToString())


def tokenize(sentence: str) -> list[int]:
    words = re.findall(r"\w+", sentence.lower()) or [""]
    return [zlib.crc32(word.encode()) % VOCABULARY for word in words]
