"""Other kinds of network, which show whether the speed carries beyond the headline rows."""

from bench.exported import CONVNEXT, INCEPTION, SWIN, UNET, WHISPER

WORKLOADS = [
    CONVNEXT.workload(8, "f16", target=2),
    INCEPTION.workload(1, "f32", target=2),
    SWIN.workload(1, "f32", target=2),
    WHISPER.workload(1, "f16", target=2),
    UNET.workload(2, "f16", target=2),
]
