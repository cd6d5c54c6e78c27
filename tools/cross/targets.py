"""The platforms that can be built for."""

from dataclasses import dataclass
from pathlib import Path

from workspace import BUILD

FOLDER = BUILD / "cross"


@dataclass(frozen=True)
class Target:
    runtime: str  # .NET's name for the platform, as in the packages
    system: str  # CMake's
    zig: str
    rust: str
    library: str | None  # None where it cannot be linked

    @property
    def folder(self) -> Path:
        return FOLDER / self.runtime


_DLL = "onnxruntime_providers_webgpu.dll"
_SO = "libonnxruntime_providers_webgpu.so"
TARGETS = {
    target.runtime: target
    for target in (
        Target("win-x64", "Windows", "x86_64-windows-gnu", "x86_64-pc-windows-gnullvm", _DLL),
        Target("win-arm64", "Windows", "aarch64-windows-gnu", "aarch64-pc-windows-gnullvm", _DLL),
        Target("linux-arm64", "Linux", "aarch64-linux-gnu.2.28", "aarch64-unknown-linux-gnu", _SO),
        # Linking needs the frameworks in Apple's SDK, which is licensed for Apple's machines only.
        Target("osx-arm64", "Darwin", "aarch64-macos.14.0", "aarch64-apple-darwin", None),
    )
}
