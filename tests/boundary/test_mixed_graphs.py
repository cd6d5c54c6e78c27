"""Values that cross between providers: in .ort files, and through control flow and functions."""

import itertools
import tempfile

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from boundary_support import ALL_LEVELS, OnGpu, X, agree, agree_in_every_form, parse, stored

from child_process import in_child

FEEDS = [{"c": np.array(c), "x": X} for c in (True, False)]
HEAD = "g (bool c, float[2,3] x)"


def a_cpu_node_reads_our_result_in_an_ort_file():
    model = parse(f"{HEAD} => (double[2,3] y) {{ n = Neg(x) y = Cast<to = 11>(n) }}")
    for form, level in itertools.product(["ort path", "ort bytes"], ALL_LEVELS):
        with tempfile.TemporaryDirectory() as folder:
            assert agree(stored(model, form, folder, level), *FEEDS).nodes() == 1


def an_ort_file_shares_its_input_and_output_with_the_cpu():
    model = parse(f"""{HEAD} => (float[2,3] y, float[2,3] z) {{
        ["cpu"] a = Neg(x)
        b = Abs(x)
        m = Max(a, b)
        y = Mul(m, m)
        ["cpu2"] z = Neg(y)
    }}""")
    with tempfile.TemporaryDirectory() as folder:
        session = agree(stored(model, "ort bytes", folder), *FEEDS, forceCpuNodeNames="cpu\ncpu2")
    assert session.declined() == ["Abs", "Mul", "Neg", "Neg"]
    binding = session.ort.io_binding()
    binding.bind_cpu_input("c", np.array(True))
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, "webgpu", 0))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(X, "webgpu", 0))
    binding.bind_output("z")
    session.ort.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [X * X, -X * X])


def control_flow_in_an_ort_file_stays_on_the_gpu():
    model = parse(f"""{HEAD} => (float[2,3] y) <int64 n = {{3}}, float w = {{2}}> {{
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[2,3] a) => (bool go, float[2,3] z) {{
            z = Mul(a, w)
        }}>
    }}""")
    assert [session.declined() for session in agree_in_every_form(model, *FEEDS)] == [[]] * 4


def if_returns_every_kind_in_every_order():
    kinds = {
        "t": ("float[2,3]", "Abs(n)"),
        "s": ("string[2,3]", "Cast<to = 8>(n)"),
        "q": ("seq(float[2,3])", "SequenceConstruct(n, n)"),
    }
    for order in [*itertools.permutations(kinds, 2), *itertools.permutations(kinds)]:
        branch = ", ".join(f"{kinds[k][0]} inner_{k}" for k in order)
        nodes = " ".join(f"inner_{k} = {kinds[k][1]}" for k in order)
        outputs = ", ".join(f"{kinds[k][0]} {k}" for k in order)
        reader = ("int64 length, ", "length = SequenceLength(q)") if "q" in order else ("", "")
        model = parse(f"""{HEAD} => ({reader[0]} {outputs}) {{
            {", ".join(order)} = If(c) <then_branch = a () => ({branch}) {{ n = Neg(x) {nodes} }},
                                        else_branch = b () => ({branch}) {{ n = Abs(x) {nodes} }}>
            {reader[1]}
        }}""")
        agree_in_every_form(model, *FEEDS)


def if_returns_a_tensor_and_an_empty_optional():
    model = parse(f"""{HEAD} => (float[2,3] y, optional(float[2,3]) o) {{
        y, o = If(c) <
            then_branch = a () => (float[2,3] p, optional(float[2,3]) q) {{
                n = Neg(x) p = Abs(n) q = Optional() }},
            else_branch = b () => (float[2,3] r, optional(float[2,3]) s) {{
                r = Neg(x) s = Optional(r) }}>
    }}""")
    empty = model.graph.node[0].attribute[0].g.node[-1]
    empty.attribute.append(onnx.helper.make_attribute("type", model.graph.input[1].type))
    agree(model.SerializeToString(), *FEEDS)


def loop_appends_to_a_sequence():
    model = parse(f"""{HEAD} => (float[2,3] y, seq(float[2,3]) all) <int64 n = {{3}}> {{
        none = SequenceEmpty()
        y, all = Loop(n, c, x, none) <
            body = b (int64 i, bool go, float[2,3] a, seq(float[2,3]) some)
                  => (bool go, float[2,3] z, seq(float[2,3]) more) {{
                z = Add(a, a)
                other = Neg(a)
                more = SequenceInsert(some, other)
            }}>
    }}""")
    agree_in_every_form(model, *FEEDS)


SEQUENCE_MAP = f"""{HEAD} => (seq(float[2,3]) y) {{
    both = SequenceConstruct(x, x)
    y = SequenceMap(both) <body = b (float[2,3] a) => (float[2,3] z) {{ BODY }}>
}}"""


def sequence_map_runs_its_body_on_the_gpu():
    agree_in_every_form(parse(SEQUENCE_MAP.replace("BODY", "z = Neg(a)")), *FEEDS)


def control_flow_in_sequence_map_needs_expanding_first():
    body = """z = If(c) <then_branch = t () => (float[2,3] p) { p = Neg(a) },
                         else_branch = e () => (float[2,3] q) { q = Abs(a) }>"""
    model = parse(SEQUENCE_MAP.replace("BODY", body))
    with pytest.raises(Exception, match=r"cannot expand a SequenceMap.*optimized_model_filepath"):
        OnGpu(model.SerializeToString())
    with tempfile.TemporaryDirectory() as folder:
        settings = ort.SessionOptions()
        settings.graph_optimization_level = ALL_LEVELS[1]
        settings.optimized_model_filepath = f"{folder}/expanded.onnx"
        ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
        agree(settings.optimized_model_filepath, *FEEDS)


def functions_are_inlined_early_or_late():
    model = parse(f"""{HEAD} => (float[2,3] y) {{
            a = local.Choose(c, x)
            b = local.Twice(a)
            wide = Cast<to = 11>(b)
            square = Mul(wide, wide)
            y = Cast<to = 1>(square)
        }}
        <domain: "local", opset_import: ["": 21]>
        Twice (a) => (b) {{ b = Add(a, a) }}
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Choose (k, a) => (b) {{
            b = If(k) <then_branch = t () => (float[2,3] p) {{ p = local.Twice(a) }},
                       else_branch = e () => (float[2,3] q) {{ q = Neg(a) }}>
        }}""")
    for late in "01":

        def configure(settings, late=late):
            settings.add_session_config_entry("session.disable_aot_function_inlining", late)

        ours = agree(model.SerializeToString(), *FEEDS, configure=configure)
        assert ours.declined() == ["Cast", "Mul"]


@pytest.mark.parametrize(
    "scenario",
    [
        a_cpu_node_reads_our_result_in_an_ort_file,
        an_ort_file_shares_its_input_and_output_with_the_cpu,
        control_flow_in_an_ort_file_stays_on_the_gpu,
        if_returns_every_kind_in_every_order,
        if_returns_a_tensor_and_an_empty_optional,
        loop_appends_to_a_sequence,
        sequence_map_runs_its_body_on_the_gpu,
        control_flow_in_sequence_map_needs_expanding_first,
        functions_are_inlined_early_or_late,
    ],
)
def test_mixed_graph(scenario):
    in_child(scenario)
