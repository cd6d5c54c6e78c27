import pytest

from structure import include_faults


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"passes/a.h": "graph/b.h", "graph/b.h": "base/c.h"}, None),
        ({"graph/a.h": "passes/b.h"}, "graph/a.h includes passes/b.h"),
        ({"graph/a.h": "graph/b.h", "graph/b.h": "graph/a.h"}, "in a circle"),
        ({"onnx/a.cc": "graph/b.h", "graph/b.h": "base/target.h"}, "onnx/a.cc comes to include"),
    ],
)
def test_includes_that_break_the_layers_are_noticed(tmp_path, files, fault):
    for name, included in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f'#include "{included}"\n')
    faults = include_faults(tmp_path)
    assert len(faults) == (fault is not None)
    assert all(fault in text for text in faults)
