"""After its first Run, a session serves new sizes without compiling."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from small_networks import convolutional, decoder, encoder, tokens, turn

from harness import Session, assert_close, cpu_session, make_model, node, random

REQUESTS = 200


def size(generator, least, most):
    """Small ones are as likely as large ones, and 1 is among them."""
    return int(np.exp(generator.uniform(np.log(least), np.log(most + 1))))


def sentences(generator):
    return tokens(size(generator, 1, 8), size(generator, 1, 130))


def images(generator):
    return {"x": random(size(generator, 1, 4), 3, size(generator, 5, 70), size(generator, 5, 70))}


def turns(generator):
    batch = size(generator, 1, 3)
    if generator.random() < 0.25:
        return turn(batch, size(generator, 1, 80), 0)
    return turn(batch, 1 if generator.random() < 0.8 else 5, size(generator, 1, 2000))


def serve(model, requests, tolerance=None, **options):
    """Checks every answer, and that nothing compiles after the first. Gives the session."""
    session, cpu = Session(model, **options), cpu_session(model)
    pipelines = None
    for inputs in requests:
        for actual, expected in zip(session.run(inputs), cpu.run(None, inputs), strict=True):
            assert_close(actual, expected, tolerance)
        pipelines = pipelines or session.counters()["pipelines_created"]
    assert session.counters()["runs_stalled"] <= 1
    assert session.counters()["pipelines_created"] == pipelines
    return session


@pytest.mark.parametrize(
    ("network", "first", "draw"),
    [
        (lambda: encoder(1), tokens(1, 1), sentences),
        (convolutional, {"x": random(1, 3, 32, 32)}, images),
        (decoder, turn(1, 7, 0), turns),
    ],
    ids=["encoder", "convolutional", "decoder"],
)
def test_random_shapes_stall_only_the_first_run(network, first, draw):
    generator = np.random.default_rng(0)
    requests = [draw(generator) for _ in range(REQUESTS)]
    session = serve(network(), [first, *requests], poisonBuffers="0")
    assert session.counters()["runs"] > REQUESTS


def test_an_input_gives_the_same_bits_whatever_came_before():
    model, probes = encoder(1), [tokens(1, 9), tokens(3, 70)]
    generator = np.random.default_rng(1)
    fresh = [Session(model).run(probe)[0] for probe in probes]
    session = Session(model)
    for _ in range(6):
        session.run(sentences(generator))
        for probe, expected in zip(probes, fresh, strict=True):
            np.testing.assert_array_equal(session.run(probe)[0], expected)


def test_a_range_that_ends_far_before_it_starts_is_empty():
    inputs = {"limit": np.array(-1e30, np.float32)}
    model = make_model(node("Range", "one,limit,one"), inputs, {"one": np.float32(1)})
    assert Session(model).run(inputs)[0].shape == (0,)


def test_a_range_takes_any_float_limit():
    nodes = [node("Range", "start,limit,step", "steps"), node("Sin", "steps")]
    weights = {"start": np.float32(0.5), "step": np.float32(0.75)}
    limits = [{"limit": np.array(limit, np.float32)} for limit in (3, 7.25, 1.25, 100.1, 2, 0.6)]
    serve(make_model(nodes, limits[0], weights), limits)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_takes_any_scales(mode):
    requests = [
        {"x": random(1, 2, height, 9), "scales": np.array([1, 1, scale, 2 * scale], np.float32)}
        for height, scale in [(6, 1.5), (7, 2.25), (20, 0.375), (5, 1.0), (3, 3.125)]
    ]
    resize = node("Resize", "x,,scales", mode=mode)
    serve(make_model(resize, requests[0], shapes={"x": [1, 2, None, 9]}), requests)


def serve_images(body, constants, sides=(9, 40)):
    """`body` makes `y` from `x`, and may read `size`, its height and width."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1, 4, H, W] x) => (float[?, ?, ?, ?] y) <int64[2] axes = {{2, 3}}, {constants}>
        {{ size = Shape<start = 2>(x) {body} }}""")
    generator = np.random.default_rng(0)
    shapes = [(16, 16), *generator.integers(*sides, (24, 2))]
    serve(model, [{"x": random(1, 4, *shape)} for shape in shapes], tolerance=1e-4)


PADS_TO_A_MULTIPLE = {
    "two remainders": "over = Mod(size, four) short = Sub(four, over) after = Mod(short, four)",
    "a negative remainder": "less = Neg(size) after = Mod(less, four)",
    "a comparison": """over = Mod(size, four) ragged = Cast<to = 9>(over)
        more = Cast<to = 7>(ragged) whole = Mul(more, four) after = Sub(whole, over)""",
    # As PyTorch exports a division that rounds down.
    "a floor": """sum = Add(size, three) cut = Div(sum, four) over = Mod(sum, four)
        exact = Equal(over, none) inexact = Not(exact) negative = Less(sum, none)
        fix = And(negative, inexact) step = Cast<to = 7>(fix) count = Sub(cut, step)
        whole = Mul(count, four) after = Sub(whole, size)""",
}


@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize("spelling", PADS_TO_A_MULTIPLE)
def test_padding_to_a_multiple_needs_no_new_plan(spelling, mode):
    serve_images(
        f"""{PADS_TO_A_MULTIPLE[spelling]} pads = Concat<axis = 0>(none, after)
        y = Pad<mode = "{mode}">(x, pads, , axes)""",
        "int64 three = {3}, int64 four = {4}, int64[2] none = {0, 0}",
    )


def test_many_layers_of_computed_padding_need_no_new_plan():
    """Each layer's size is in the next one's formula several times."""
    layer = """s# = Shape<start = 2>(x#) f# = Cast<to = 1>(s#) h# = Div(f#, two) c# = Ceil(h#)
        d# = Mul(c#, two) e# = Add(d#, one) t# = Sub(e#, f#) m# = Max(t#, zero)
        all# = Cast<to = 7>(m#) half# = Div(m#, two) before# = Cast<to = 7>(half#)
        after# = Sub(all#, before#)
        pads# = Concat<axis = 0>(before#, after#) p# = Pad(x#, pads#, , axes)
        NEXT = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(p#)"""
    layers = [layer.replace("#", str(n)).replace("NEXT", f"x{n + 1}") for n in range(7)]
    serve_images(
        f"x0 = Abs(x) {' '.join(layers)} y = Neg(x7)",
        "float zero = {0}, float one = {1}, float two = {2}",
        (130, 300),
    )


@pytest.mark.parametrize(
    "body",
    [
        'y = Resize<mode = "linear", axes = [2, 3]>(x, , , target)',
        'y = Resize<mode = "cubic", axes = [2, 3], antialias = 1>(x, , , target)',
        'y = Resize<mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger">'
        "(x, , , target)",
        """real = Cast<to = 1>(size) scales = Div(real, side)
        y = Resize<mode = "linear", axes = [2, 3], antialias = 1>(x, , scales)""",
        "y = CenterCropPad<axes = [2, 3]>(x, target)",
    ],
    ids=["to a size", "antialiased", "in proportion", "by computed scales", "cropped or padded"],
)
def test_growing_and_shrinking_share_a_plan(body):
    serve_images(body, "int64[2] target = {16, 16}, float side = {16.02}")


def test_a_scale_that_adds_nothing_to_small_images_needs_no_new_plan():
    body = 'y = Resize<mode = "linear", axes = [2, 3]>(x, , scales)'
    serve_images(body, "float[2] scales = {1.125, 1.125}", (3, 12))


def test_a_norm_of_channels_takes_any_length():
    body = "y = InstanceNormalization(x, gain, gain)"
    serve_images(body, "float[4] gain = {1, 2, 3, 4}", (2, 120))


def test_a_length_that_depends_on_data_needs_no_new_plan():
    """As a speech synthesiser stretches its phonemes by their predicted durations."""
    nodes = [
        node("Mul", "durations,speed", "scaled"),
        node("Ceil", "scaled", "whole"),
        node("CumSum", "whole,axis", "ends"),
        node("ReduceSum", "whole", "total", keepdims=0),
        node("Range", "zero,total,one", "frames"),
        node("Unsqueeze", "frames,last", "column"),
        node("Less", "column,ends", "before"),
        node("Cast", "before", "path", to=1),
        node("MatMul", "path,x"),
    ]
    weights = {"axis": 0, "last": [1], "zero": np.float32(0), "one": np.float32(1)}
    requests = [
        {
            "durations": np.abs(random(count)) + 0.1,
            "speed": np.array(speed, np.float32),
            "x": random(count, 16),
        }
        for count, speed in [(9, 2), (30, 1.3), (1, 0.4), (77, 3.1), (5, 9), (12, 0.7)]
    ]
    shapes = {"durations": ["count"], "x": ["count", 16]}
    serve(make_model(nodes, requests[0], weights, shapes=shapes), requests)


def test_an_empty_tensor_and_a_broadcast_each_compile_once():
    shapes = {"a": [None, 4], "b": [None, 4]}
    model = make_model(node("Add", "a,b"), {"a": random(2, 4), "b": random(2, 4)}, shapes=shapes)
    session = Session(model)
    for rows in (3, 5, 8):
        for a, b in [(rows, rows), (0, 0), (rows, 1)]:
            inputs = {"a": random(a, 4), "b": random(b, 4, seed=1)}
            assert_close(session.run(inputs)[0], inputs["a"] + inputs["b"])
    assert session.counters()["runs_stalled"] <= 3


def test_layers_that_differ_only_in_size_share_pipelines(tmp_path):
    widths = [64, 128, 192, 256, 320, 384, 448]
    nodes, weights = [], {}
    for n, (inputs, outputs) in enumerate(pairwise(widths)):
        nodes += [node("MatMul", f"x{n},w{n}", f"m{n}"), node("Relu", f"m{n}", f"x{n + 1}")]
        weights[f"w{n}"] = random(inputs, outputs) / 8
    inputs = {"x0": random(64, 64)}
    model = make_model(nodes, inputs, weights, f"x{len(weights)}")
    forced = "product.tile=plain 64x64x16 parts 4x4 slices 1,product.splits=1"
    serve(model, [inputs], dumpDirectory=str(tmp_path), forceChoices=forced)
    shaders = [path.read_text() for path in tmp_path.glob("plan0/*.wgsl")]
    assert len(shaders) == len(weights)
    assert len(set(shaders)) <= 2


def test_a_long_chain_of_concatenations_does_not_make_a_long_shader(tmp_path):
    """Drivers take seconds over a product whose operand inlines many branches."""
    nodes, weights, x = [], {}, "x"
    for n in range(4):
        for branch in range(4):
            nodes.append(node("Conv", f"{x},w{n}.{branch}", f"c{n}.{branch}", pads=[1] * 4))
            nodes.append(node("Relu", f"c{n}.{branch}", f"r{n}.{branch}"))
            weights[f"w{n}.{branch}"] = random(6, 24, 3, 3, seed=4 * n + branch) / 12
        nodes.append(node("Concat", ",".join(f"r{n}.{b}" for b in range(4)), x := f"x{n}", axis=1))
    inputs = {"x": random(1, 24, 9, 9)}
    serve(make_model(nodes, inputs, weights, x), [inputs], dumpDirectory=str(tmp_path))
    assert max(path.stat().st_size for path in tmp_path.glob("plan0/*.wgsl")) < 100_000
