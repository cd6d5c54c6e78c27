"""DXC, Microsoft's shader compiler, which the library wants beside it on Windows."""

import hashlib
import io
import struct
import sys
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packing.libraries import PackingError, runtime_of

# The oldest release that signs shaders itself, without the closed-source dxil.dll.
URL = (
    "https://github.com/microsoft/DirectXShaderCompiler/releases/download/"
    "v1.8.2502/dxc_2025_02_20.zip"
)
SHA256 = "70b1913a1bfce4a3e1a5311d16246f4ecdf3a3e613abec8aa529e57668426f85"
FILE_NAME = "dxcompiler.dll"


@dataclass(frozen=True)
class Dxc:
    """One of the zip files on DXC's releases page."""

    archive: Path

    @staticmethod
    def download(folder: Path) -> "Dxc":
        path = folder / URL.rsplit("/", 1)[1]
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256:
            return Dxc(path)
        print(f"+ download {URL}", file=sys.stderr, flush=True)
        try:
            with urllib.request.urlopen(URL, timeout=60) as response:
                content = response.read()
        except OSError as error:
            raise PackingError(f"cannot download DXC from {URL}: {error}") from None
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise PackingError(f"the download of {URL} has the wrong SHA-256")
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return Dxc(path)

    def _files(self, prefix: str) -> dict[str, bytes]:
        try:
            with zipfile.ZipFile(self.archive) as archive:
                names = {name.replace("\\", "/"): name for name in sorted(archive.namelist())}
                found = {k: archive.read(v) for k, v in names.items() if k.startswith(prefix)}
        except zipfile.BadZipFile as error:
            raise PackingError(f"{self.archive} is not a release of DXC: {error}") from None
        if not found:
            raise PackingError(f"{self.archive} is not a release of DXC: it lacks {prefix}")
        return found

    def copy_to(self, folder: Path, runtime: str) -> None:
        name = f"bin/{runtime.removeprefix('win-')}/{FILE_NAME}"
        image = self._files(name).get(name, b"")
        if not _is_for(image, runtime):
            raise PackingError(f"{name} in {self.archive} is not a library for {runtime}")
        (folder / FILE_NAME).write_bytes(image)

    def licences(self) -> dict[str, str]:
        """By the title that each has in the notices."""
        return {
            f"{FILE_NAME}, the DirectX Shader Compiler ({name})": _text_of(content)
            for name, content in self._files("LICENSE").items()
        }


def _is_for(image: bytes, runtime: str) -> bool:
    try:
        return runtime_of(image) == runtime
    except struct.error:
        return False


def _text_of(content: bytes) -> str:
    encoding = "utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(content), encoding, "replace").read().strip()
