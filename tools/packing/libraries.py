"""Tells a built library's platform from its header, so that none can be mislabelled."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class PackingError(Exception):
    """A failure whose message is meant for the user."""


# By .NET runtime identifier: the Rust target, and the wheel tag before any system version.
_PLATFORMS = {
    "linux-x64": ("x86_64-unknown-linux-gnu", "linux_x86_64"),
    "linux-arm64": ("aarch64-unknown-linux-gnu", "linux_aarch64"),
    "win-x64": ("x86_64-pc-windows-msvc", "win_amd64"),
    "win-arm64": ("aarch64-pc-windows-msvc", "win_arm64"),
    "osx-arm64": ("aarch64-apple-darwin", "macosx_{}_0_arm64"),
}
_FILE_NAMES = {
    "linux": "libonnxruntime_providers_webgpu.so",
    "win": "onnxruntime_providers_webgpu.dll",
    "osx": "libonnxruntime_providers_webgpu.dylib",
}


def _number(image: bytes, offset: int, form: str = "<I") -> int:
    return int(struct.unpack_from(form, image, offset)[0])


def runtime_of(image: bytes) -> str | None:
    if image.startswith(b"\x7fELF"):
        return {0x3E: "linux-x64", 0xB7: "linux-arm64"}.get(_number(image, 18, "<H"))
    if image.startswith(b"MZ"):
        machine = _number(image, _number(image, 0x3C) + 4, "<H")
        return {0x8664: "win-x64", 0xAA64: "win-arm64"}.get(machine)
    if image.startswith(b"\xcf\xfa\xed\xfe"):
        return {0x0100000C: "osx-arm64"}.get(_number(image, 4))
    return None


def _oldest_macos(image: bytes) -> int:
    """Round up, as wheel tags name major versions only."""
    build_version_command, offset = 0x32, 32
    for _ in range(_number(image, 16)):
        if _number(image, offset) == build_version_command:
            return (_number(image, offset + 12) + 0xFFFF) >> 16
        offset += _number(image, offset + 4)
    raise struct.error("no LC_BUILD_VERSION")


@dataclass(frozen=True)
class Library:
    path: Path
    runtime: str
    rust_target: str
    wheel_platform: str

    @property
    def system(self) -> str:
        return self.runtime.split("-")[0]

    @property
    def file_name(self) -> str:
        return _FILE_NAMES[self.system]

    @staticmethod
    def identify(path: Path) -> "Library":
        image = path.read_bytes()
        try:
            if (runtime := runtime_of(image)) is None:
                raise PackingError(f"{path} is not a library for {', '.join(_PLATFORMS)}")
            target, tag = _PLATFORMS[runtime]
            if runtime.startswith("osx"):
                tag = tag.format(_oldest_macos(image))
        except struct.error:
            raise PackingError(f"{path} has a damaged header") from None
        if b"CreateEpFactories" not in image:
            raise PackingError(f"{path} is not a plugin provider: it lacks CreateEpFactories")
        return Library(path.resolve(), runtime, target, tag)

    @staticmethod
    def identify_all(paths: Sequence[Path]) -> list["Library"]:
        found: dict[str, Library] = {}
        for library in map(Library.identify, paths):
            if (other := found.setdefault(library.runtime, library)) is not library:
                raise PackingError(f"{other.path} and {library.path} are both {library.runtime}")
        return list(found.values())
