"""The streams. Each module has one of changing shapes for each model, and one of a fixed shape."""

from pathlib import Path

from bench.traffic.stream import Stream
from bench.traffic.streams import chat, decoder, ocr, sentences, speech


def changing_streams(ocr_wheel: Path | None) -> list[Stream]:
    return [
        sentences.CHANGING,
        *ocr.changing(ocr_wheel),
        speech.CHANGING,
        decoder.CHANGING,
        chat.CHANGING,
    ]


def steady_streams(ocr_wheel: Path | None) -> list[Stream]:
    return [sentences.STEADY, *ocr.steady(ocr_wheel), speech.STEADY, decoder.STEADY, chat.STEADY]
