"""Adds the benchmark's networks, with few layers, to the corpus in the given folder."""

import sys
from pathlib import Path

import numpy as np
import torch

from bench import exported
from bench.llama import Llama
from bench.networks import export
from bench.tensors import cast_floats
from bench.workload import MODEL_FILE, TORCH_FILE
from bench.workloads import all_workloads
from plan_diff.corpus import Case

NETWORKS = {n.name: n for n in vars(exported).values() if isinstance(n, exported.Network)}
LLAMA = Llama(layers=2, vocabulary=16384)


def drop_repeated_layers(network: torch.nn.Module) -> torch.nn.Module:
    """Keep the first two of each row of like layers."""
    for module in list(network.modules()):
        if isinstance(module, torch.nn.ModuleList | torch.nn.Sequential):
            while len(module) > 2 and repr(module[-1]) == repr(module[-2]):
                del module[-1]
    return network


def record_exported(corpus: Path) -> None:
    construct = export.construct
    export.construct = lambda name: drop_repeated_layers(construct(name))
    for workload in all_workloads():
        name, batch, precision = workload.name.rsplit("-", 2)
        if name not in NETWORKS or precision not in exported.DTYPES:
            continue
        folder = corpus / workload.name
        folder.mkdir(parents=True, exist_ok=True)
        inputs = cast_floats(NETWORKS[name].make_inputs(int(batch[1:])), exported.DTYPES[precision])
        export.export(name, inputs, precision == "f16", folder)
        (folder / TORCH_FILE).unlink()
        Case(str(folder / MODEL_FILE), runs=[inputs]).save(folder)


def record_llama(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    LLAMA.write(folder)
    case = Case(str(folder / MODEL_FILE))
    for past, tokens in [(0, 512), (511, 1), (4095, 1), (512, 4)]:
        cache = np.zeros((1, LLAMA.kv_heads, past + tokens, LLAMA.depth), np.float16)
        names = [f"past_key_values.{i}.{k}" for i in range(LLAMA.layers) for k in ("key", "value")]
        ids, mask = np.zeros((1, tokens), np.int64), np.ones((1, past + tokens), np.int64)
        case.runs.append({"input_ids": ids, "attention_mask": mask, **dict.fromkeys(names, cache)})
    case.save(folder)


if __name__ == "__main__":
    record_exported(Path(sys.argv[1]))
    record_llama(Path(sys.argv[1]) / "llama")  # Last, as it marks the corpus complete.
