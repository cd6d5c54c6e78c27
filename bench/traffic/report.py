"""The results, as a table with a line for each stream and provider, and as JSON."""

import json
import math
from dataclasses import asdict, dataclass

from bench.process import Failure
from bench.report import MESSAGE_LIMIT
from bench.traffic.fixed_shape import THREAD_COUNTS, Steady, Throughput
from bench.traffic.replay import Replay
from bench.traffic.stream import Stream
from bench.traffic.timings import Latencies

COLD_TARGET = 0.5  # Of the peer's total, at most.
AGAIN_TARGET = 0.4
NAME_WIDTH = 22

Outcome = Replay | Steady | Throughput | Failure

_LATENCIES = f"{'total':>9}{'p50':>7}{'p99':>7}{'worst':>7}"
REPLAY_HEADER = (
    f"{'':{NAME_WIDTH + 12}}{'cold':>9}{'':21}{'again':>9}\n"
    f"{'ms':{NAME_WIDTH + 5}}{'start':>7}{_LATENCIES * 2}{'stalls':>8}{'excess':>7}{'error':>7}"
)
STEADY_HEADER = f"{'ms':{NAME_WIDTH + 5}}{'median':>9}{'error':>7}"
THREADS_HEADER = (
    f"{'runs a second, by threads':{NAME_WIDTH + 5}}"
    f"{''.join(f'{threads:8}' for threads in THREAD_COUNTS)}{'gain':>7}{'error':>7}"
)
REPLAY_LEGEND = """\
start: session creation and the first request; in the cold total, not in its p50, p99 and worst.
stalls: later cold requests over twice their repeated time plus 5 ms. excess: the most over that."""


@dataclass(frozen=True)
class Row:
    stream: Stream
    outcomes: dict[str, Outcome]

    def is_correct(self, provider: str) -> bool:
        outcome = self.outcomes[provider]
        if isinstance(outcome, Failure):
            return False
        if provider == "ours" and isinstance(outcome, Replay) and outcome.changed:
            return False
        return outcome.error < self.stream.tolerance

    def shares_of_peer(self) -> dict[str, float] | None:
        """Our totals over the peer's. A wrong result of ours earns no ratio."""
        ours, peer = self.outcomes.get("ours"), self.outcomes.get("peer")
        if not (isinstance(ours, Replay) and isinstance(peer, Replay) and self.is_correct("ours")):
            return None
        return {
            "cold": ours.summary.cold.total_ms / peer.summary.cold.total_ms,
            "again": ours.summary.again.total_ms / peer.summary.again.total_ms,
        }


def format_row(row: Row) -> str:
    lines = [
        f"{'' if index else row.stream.name:{NAME_WIDTH}}{provider:5}{_cells(row, provider)}"
        for index, provider in enumerate(row.outcomes)
    ]
    if shares := row.shares_of_peer():
        cold, again = _verdict(shares["cold"], COLD_TARGET), _verdict(shares["again"], AGAIN_TARGET)
        lines.append(f"{'':{NAME_WIDTH}}ours over the peer: cold {cold}, again {again}")
    ours = row.outcomes.get("ours")
    if isinstance(ours, Replay) and ours.counts:
        counts = ", ".join(f"{name} {a} + {b}" for name, (a, b) in ours.counts.items())
        lines.append(f"{'':{NAME_WIDTH}}ours, cold + again: {counts}")
    return "\n".join(lines)


def format_json(rows: list[Row], device: str) -> str:
    def cell(row: Row, provider: str) -> dict[str, object]:
        fields = asdict(row.outcomes[provider]) | {"correct": row.is_correct(provider)}
        return {key: None if value == math.inf else value for key, value in fields.items()}

    entries = [
        {
            "stream": row.stream.name,
            "tolerance": row.stream.tolerance,
            "shares_of_peer": row.shares_of_peer(),
            "contenders": {provider: cell(row, provider) for provider in row.outcomes},
        }
        for row in rows
    ]
    targets = {"cold": COLD_TARGET, "again": AGAIN_TARGET}
    return json.dumps({"device": device, "targets": targets, "rows": entries})


def _cells(row: Row, provider: str) -> str:
    outcome = row.outcomes[provider]
    if isinstance(outcome, Failure):
        return f"failed: {' '.join(outcome.failure.split())[:MESSAGE_LIMIT]}"
    error = f"{outcome.error:7.0e}{'' if outcome.error < row.stream.tolerance else '!'}"
    if isinstance(outcome, Steady):
        return f"{outcome.median_ms:9.3f}{error}"
    if isinstance(outcome, Throughput):
        rates = list(outcome.runs_per_second.values())
        return f"{''.join(f'{rate:8.0f}' for rate in rates)}{rates[-1] / rates[0]:6.1f}x{error}"
    summary = outcome.summary
    changed = f" other bits again in {outcome.changed}" if outcome.changed else ""
    return (
        f"{summary.start_ms:7.0f}{_latencies(summary.cold)}{_latencies(summary.again)}"
        f"{summary.stalls:8}{summary.worst_excess_ms:7.0f}{error}{changed}"
    )


def _latencies(times: Latencies) -> str:
    requests = (times.p50_ms, times.p99_ms, times.worst_ms)
    return f"{times.total_ms:9.0f}" + "".join(f"{ms:7.{int(ms < 100)}f}" for ms in requests)


def _verdict(share: float, target: float) -> str:
    return f"{share:.2f} (target {target}: {'met' if share <= target else 'short'})"
