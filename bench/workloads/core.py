"""The headline rows: image classifiers, text encoders and plain matrix products."""

from bench.exported import BERT, BERT_SDPA, MATMUL_CHAIN, MINILM, MOBILENET_V3, RESNET50, VIT

WORKLOADS = [
    RESNET50.workload(1, "f32", target=4),
    RESNET50.workload(32, "f16", target=4),
    MOBILENET_V3.workload(1, "f32", target=3),
    VIT.workload(32, "f16", target=6),
    MINILM.workload(1, "f32", target=4),
    MINILM.workload(32, "f32", target=2),
    BERT.workload(1, "f16", target=5),
    BERT.workload(32, "f16", target=6),
    BERT_SDPA.workload(1, "f16", target=5),
    BERT_SDPA.workload(32, "f16", target=6),
    MATMUL_CHAIN.workload(1, "f16", target=6),
    MATMUL_CHAIN.workload(1, "f32", target=1.5),
]
