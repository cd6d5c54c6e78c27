"""`fuselage tune`, and sessions that find what it stored."""

import json

from tools_support import python

from child_process import in_child
from harness import check, node, random

# Matrix tiles take a software adapter minutes to compile.
PLAIN = {"disableFeatures": "matrices"}


def multiply(tuning, options):
    inputs = {"a": random(70, 90), "b": random(90, 50)}
    session = check(node("MatMul", "a,b"), inputs, **PLAIN, **options)
    assert session.report()["tuning"] == tuning


def test_later_sessions_use_the_stored_rates_unless_they_are_damaged(tmp_path):
    env = {"FUSELAGE_CACHE_DIR": str(tmp_path)}
    words = ["tune", "--json", "--option", "disableFeatures=matrices"]
    result = json.loads(python("-m", "onnxruntime_ep_webgpu", *words, env=env).stdout)
    assert result.pop("ok") and result.pop("device")
    assert len(result["tiles"]) >= 5
    assert all(tile["gflops"] > 0 for tile in result["tiles"])

    in_child(multiply, result, {"tune": "1"}, env=env)
    in_child(multiply, result, {}, env=env)
    in_child(multiply, None, {"tune": "0"}, env=env)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-3] + b"999")
    in_child(multiply, None, {}, env=env)
