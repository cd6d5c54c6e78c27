"""RapidOCR's text detector and recogniser, on crops of a page of made-up words."""

import string
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact
from bench.exported import TOLERANCES
from bench.tensors import Array, Tensors
from bench.traffic.stream import Stream
from bench.workload import MODEL_FILE

PAGE_FILE = "page.npy"
PAGE_SIDE = 1536
LINE_HEIGHT = 48
FONT_SIZE = 30
SIDES = range(160, 1280 + 1, 32)
TOLERANCE = TOLERANCES["f32"]


def _draw_page() -> Array:
    """Return dark text on light paper, scaled to -1..1 as RapidOCR feeds it."""
    from PIL import Image, ImageDraw, ImageFont  # Only builders need it.

    random = np.random.default_rng(0)
    image = Image.new("RGB", (PAGE_SIDE, PAGE_SIDE), (240, 235, 225))
    font = ImageFont.load_default(FONT_SIZE)
    letters = list(string.ascii_lowercase + string.digits)
    for middle in range(LINE_HEIGHT // 2, PAGE_SIDE, LINE_HEIGHT):
        words = ["".join(random.choice(letters, random.integers(2, 10))) for _ in range(24)]
        ImageDraw.Draw(image).text((0, middle), " ".join(words), (20, 20, 40), font, anchor="lm")
    return np.ascontiguousarray(np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1)


def _unpack(wheel: Path | None, kind: str, folder: Path) -> None:
    if wheel is None:
        raise ValueError(
            "run `pip download --no-deps rapidocr-onnxruntime==1.4.4` and pass --ocr-wheel FILE"
        )
    with zipfile.ZipFile(wheel) as archive:
        model = archive.read(f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{kind}_infer.onnx")
    (folder / MODEL_FILE).write_bytes(model)
    np.save(folder / PAGE_FILE, _draw_page())


def _crops(
    batches: range, heights: range, widths: range, random: np.random.Generator, model: Path
) -> Iterator[Tensors]:
    page = np.load(model / PAGE_FILE)
    while True:
        batch, height, width = (random.choice(sizes) for sizes in (batches, heights, widths))
        tops = LINE_HEIGHT * random.integers(0, (PAGE_SIDE - height) // LINE_HEIGHT, batch)
        lefts = random.integers(0, PAGE_SIDE - width, batch)
        corners = zip(tops, lefts, strict=True)
        yield {"x": np.stack([page[:, y : y + height, x : x + width] for y, x in corners])}


def _stream(
    name: str, kind: str, wheel: Path | None, batches: range, heights: range, widths: range
) -> Stream:
    model = Artifact(f"traffic-ocr-{kind}", partial(_unpack, wheel, kind))
    return Stream(name, model, partial(_crops, batches, heights, widths), TOLERANCE)


def _only(size: int) -> range:
    return range(size, size + 1)


def changing(wheel: Path | None) -> list[Stream]:
    return [
        _stream("ocr-detect", "det", wheel, _only(1), SIDES, SIDES),
        _stream("ocr-read", "rec", wheel, range(1, 6 + 1), _only(LINE_HEIGHT), range(100, 900 + 1)),
    ]


def steady(wheel: Path | None) -> list[Stream]:
    return [
        _stream("ocr-detect-640x640", "det", wheel, _only(1), _only(640), _only(640)),
        _stream("ocr-read-6x320", "rec", wheel, _only(6), _only(LINE_HEIGHT), _only(320)),
    ]
