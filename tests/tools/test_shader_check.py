"""The check of shaders must notice the faults that it is there for."""

import pytest

import debian
from shader_check.compilers import check
from shader_check.coverage import unused_templates


def shader(body):
    return f"""
    @group(0) @binding(0) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(32) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}
    """


def loading_a_matrix_from(element):
    head = f"enable wgpu_cooperative_matrix; var<workgroup> tile: array<{element}, 64>;"
    return head + shader("coopStore(coopLoad<coop_mat8x8<f32, C>>(&tile[0], 8u), &y[0], 8u);")


PAIRS = shader("y[i] = array<f32, 2>(y[0], 1)[i] + Pair(y[1], 2)[i];")


@pytest.mark.skipif(not debian.has_apt(), reason="needs Debian's Wine")
@pytest.mark.parametrize(
    ("language", "good", "bad", "message"),
    [
        (
            "cs_6_8",
            PAIRS.replace("Pair", "array"),
            f"alias Pair = array<f32, 2>; {PAIRS}",
            "redefinition",
        ),
        (
            "metal",
            loading_a_matrix_from("f32"),
            loading_a_matrix_from("vec4<f32>"),
            "cannot convert",
        ),
        ("spv", shader("y[i] = 1;"), shader("y[i] = true;"), "error"),
    ],
    ids=["hlsl", "msl", "spirv"],
)
def test_only_the_faulty_shader_fails(tmp_path, language, good, bad, message):
    files = [tmp_path / "bad.wgsl", tmp_path / "good.wgsl"]
    for file, text in zip(files, [bad, good], strict=True):
        file.write_text(text)
    failures = check(files, language)
    assert list(failures) == files[:1]
    assert message in failures[files[0]]


def test_a_template_without_a_sample_is_named(tmp_path):
    shared = "let group = group_index(id);\n"
    (tmp_path / "old.wgsl").write_text(f"alias Sum = f32;\n{shared}var total${{i}} = Sum();")
    (tmp_path / "new.wgsl").write_text(f"{shared}let next = ${{STEP}} + 1;")
    assert unused_templates(tmp_path, [f"{shared}  var total0 = f32();"]) == [tmp_path / "new.wgsl"]
