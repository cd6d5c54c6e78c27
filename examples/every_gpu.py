"""Share batches among all the GPUs of one machine: a session and a thread for each."""

import queue
from concurrent.futures import ThreadPoolExecutor

import onnxruntime_ep_webgpu as webgpu
import small_model

BATCHES = 16


def main() -> None:
    model = small_model.serialized()
    # With no GPU, asking for the first raises the error that says what to install.
    sessions = [webgpu.session(model, index) for index in range(len(webgpu.devices()) or 1)]
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index in range(len(sessions)):
        idle.put(index)

    def infer(number: int) -> int:
        x = small_model.batch(number)
        index = idle.get()  # A faster GPU is idle more often, and so takes more of the work.
        try:
            (y,) = sessions[index].run(None, {"x": x})  # Releases the GIL.
        finally:
            idle.put(index)
        small_model.verify(x, y)
        return index

    with ThreadPoolExecutor(len(sessions)) as pool:
        used = list(pool.map(infer, range(BATCHES)))
    for index, session in enumerate(sessions):
        print(f"GPU {index}, {session.placement.device}: {used.count(index)} batches")


if __name__ == "__main__":
    main()
