"""Share batches among all the GPUs of a Ray cluster, with one actor for each.

Every node needs Fuselage and ONNX Runtime. Ray's own GPU resource knows only some vendors, so each
node is asked for its devices instead. Without RAY_ADDRESS, this starts Ray on this machine.
"""

import sys
from collections import Counter

import ray
from ray.util import ActorPool
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import onnxruntime_ep_webgpu as webgpu
import small_model

BATCHES = 16


def count_gpus() -> int:
    return len(webgpu.devices())


class Worker:
    def __init__(self, model: bytes, node: str, index: int) -> None:
        self.session = webgpu.session(model, index)
        self.name = f"GPU {index} of {node}"

    def infer(self, x: "small_model.Floats") -> tuple[str, "small_model.Floats"]:
        return self.name, self.session.run(None, {"x": x})[0]


def main() -> None:
    ray.init(include_dashboard=False)
    model = ray.put(small_model.serialized())
    workers = []
    for node in filter(lambda node: node["Alive"], ray.nodes()):
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        there = {"scheduling_strategy": place, "num_cpus": 0}
        for index in range(ray.get(ray.remote(count_gpus).options(**there).remote())):
            actor = ray.remote(Worker).options(**there)
            workers.append(actor.remote(model, node["NodeManagerHostname"], index))
    if not workers:
        sys.exit("no node has a GPU; `fuselage devices` says what to install")

    batches = [small_model.batch(number) for number in range(BATCHES)]
    results = ActorPool(workers).map(lambda worker, x: worker.infer.remote(x), batches)
    shares: Counter[str] = Counter()
    for x, (name, y) in zip(batches, results, strict=True):
        small_model.verify(x, y)
        shares[name] += 1
    for name, count in sorted(shares.items()):
        print(f"{name}: {count} batches")


if __name__ == "__main__":
    main()
