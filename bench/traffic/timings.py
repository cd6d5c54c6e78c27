"""The statistics of a stream that was run from cold and then again."""

import math
from dataclasses import dataclass

STALL_FACTOR = 2
STALL_ALLOWANCE_MS = 5


@dataclass(frozen=True)
class Latencies:
    total_ms: float
    p50_ms: float
    p99_ms: float
    worst_ms: float


@dataclass(frozen=True)
class Summary:
    start_ms: float  # Session creation and the first request.
    cold: Latencies  # Its total includes the start; the other figures do not.
    again: Latencies
    stalls: int  # Cold requests after the first that took longer than their repeat allows.
    worst_excess_ms: float  # The most by which one of them did.


def percentile(values: list[float], percent: int) -> float:
    """Return the least of the values that `percent` of them do not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def summarize(creation_ms: float, cold_ms: list[float], again_ms: list[float]) -> Summary:
    excesses = [
        cold - (STALL_FACTOR * again + STALL_ALLOWANCE_MS)
        for cold, again in zip(cold_ms[1:], again_ms[1:], strict=True)
    ]
    return Summary(
        start_ms=creation_ms + cold_ms[0],
        cold=_latencies(creation_ms + sum(cold_ms), cold_ms[1:]),
        again=_latencies(sum(again_ms), again_ms),
        stalls=sum(excess > 0 for excess in excesses),
        worst_excess_ms=max(0, *excesses),
    )


def _latencies(total: float, times: list[float]) -> Latencies:
    return Latencies(total, percentile(times, 50), percentile(times, 99), max(times))
