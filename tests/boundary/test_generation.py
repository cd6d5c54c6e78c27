"""BeamSearch and its kin run on the CPU and read their subgraphs' outputs in place."""

import numpy as np
import onnx
import pytest
from boundary_support import agree_in_every_form, parse

from child_process import in_child
from harness import random

VOCABULARY, WIDTH = 20, 4
WEIGHTS = {
    "embedding": random(VOCABULARY, WIDTH),
    "head": random(WIDTH, VOCABULARY),
    "first": np.array([0]),
    "second": np.array([1]),
    "third": np.array([2]),
}
GPT = """decoder (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
                  float[2,B,1,P,4] past_0)
              => (float[B,S,20] logits, float[2,B,1,T,4] present_0) {
    words = Gather(embedding, input_ids)
    places = Gather(embedding, position_ids)
    hidden = Add(words, places)
    one_head = Unsqueeze(hidden, second)
    entry = Unsqueeze(one_head, first)
    pair = Concat<axis = 0>(entry, entry)
    ["cache"] present_0 = Concat<axis = 3>(past_0, pair)
    keys = ReduceMax<keepdims = 0>(present_0, first)
    ["context"] context = ReduceMean<keepdims = 0>(keys, third)
    mixed = Add(hidden, context)
    ["head"] logits = MatMul(mixed, head)
}"""
CACHE = "float[B,1,{0},4] {1}_key_{2}_0, float[B,1,{0},4] {1}_value_{2}_0"
WHISPER_ENCODER = f"""encoder (float[B,3,4] encoder_input_ids, int32[B,S] decoder_input_ids)
        => (float[B,S,20] logits, float[B,3,4] encoder_hidden_states,
            {CACHE.format("S", "present", "self")}, {CACHE.format(3, "present", "cross")}) {{
    encoder_hidden_states = Tanh(encoder_input_ids)
    hidden = Gather(embedding, decoder_input_ids)
    present_key_self_0 = Unsqueeze(hidden, second)
    present_value_self_0 = Neg(present_key_self_0)
    present_key_cross_0 = Unsqueeze(encoder_hidden_states, second)
    present_value_cross_0 = Neg(present_key_cross_0)
    context = ReduceMax<keepdims = 0>(present_key_cross_0, third)
    mixed = Add(hidden, context)
    logits = MatMul(mixed, head)
}}"""
WHISPER_DECODER = f"""decoder (int32[B,1] input_ids,
            {CACHE.format("P", "past", "self")}, {CACHE.format(3, "past", "cross")})
        => (float[B,1,20] logits, {CACHE.format("T", "present", "self")}) {{
    hidden = Gather(embedding, input_ids)
    entry = Unsqueeze(hidden, second)
    present_key_self_0 = Concat<axis = 2>(past_key_self_0, entry)
    present_value_self_0 = Concat<axis = 2>(past_value_self_0, entry)
    all = Concat<axis = 2>(present_value_self_0, past_key_cross_0, past_value_cross_0)
    context = ReduceMax<keepdims = 0>(all, third)
    mixed = Add(hidden, context)
    logits = MatMul(mixed, head)
}}"""
SETTINGS = (
    "<int32[1] longest = {9}, int32[1] shortest = {1}, int32[1] two = {2}, float[1] one = {1}>"
)


def with_weights(text):
    """The main graph holds them, and the subgraphs read them from there."""
    model = parse(text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()
    )
    # ONNX Runtime 1.24 does not infer their types across these operators.
    for attribute in model.graph.node[0].attribute:
        if attribute.HasField("g"):
            attribute.g.value_info.extend(
                onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                for weight in model.graph.initializer
                if weight.name in WEIGHTS
            )
    return model


def _gpt(op):
    beams, attributes = {
        "BeamSearch": (", two, two, one", ""),
        "GreedySearch": ("", ""),
        "Sampling": ("", "top_p = 0.01,"),  # This leaves one token to draw.
    }[op]
    model = with_weights(
        f"""g (int32[B,S] prompt) => (int32[] tokens) {SETTINGS} {{
        tokens = com.microsoft.{op}(prompt, longest, shortest{beams})
            <eos_token_id = 19, pad_token_id = 19, {attributes} decoder = {GPT}>
    }}""".replace("int32[] tokens", f"int32[B,{'2,' if beams else ''}9] tokens")
    )
    feed = {"prompt": np.int32([[1, 2, 3], [7, 5, 4]])}
    for session in agree_in_every_form(model, feed, feed):
        assert session.declined() == [op]
    for on_cpu in ("head", "cache", "context"):
        agree_in_every_form(model, feed, forceCpuNodeNames=on_cpu)


@pytest.mark.parametrize("op", ["BeamSearch", "GreedySearch", "Sampling"])
def test_a_decoder_runs_on_the_gpu(op):
    in_child(_gpt, op)


def _whisper():
    model = with_weights(f"""g (float[B,3,4] audio) => (int32[B,2,9] tokens) {SETTINGS} {{
        tokens = com.microsoft.WhisperBeamSearch(audio, longest, shortest, two, two, one)
            <eos_token_id = 19, pad_token_id = 19, decoder_start_token_id = 1, model_type = 2,
             encoder = {WHISPER_ENCODER}, decoder = {WHISPER_DECODER}>
    }}""")
    for session in agree_in_every_form(model, {"audio": random(2, 3, 4)}):
        assert session.declined() == ["WhisperBeamSearch"]


def test_an_encoder_and_a_decoder_run_on_the_gpu():
    in_child(_whisper)
