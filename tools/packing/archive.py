"""One native archive a platform, with a CMake package."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packing.libraries import Library
from packing.release import Release


def pack(libraries: Sequence[Library], release: Release, out: Path) -> Iterator[Path]:
    for library in libraries:
        name = f"fuselage-ep-webgpu-{release.semver}-{library.runtime}"
        with tempfile.TemporaryDirectory() as stage:
            root = Path(stage) / name
            cmake = root / "lib" / "cmake" / "Fuselage"
            cmake.mkdir(parents=True)
            release.write_binaries(root / "lib", library)
            release.write_documents(root, "archive", [library])
            for file in ("FuselageConfig.cmake", "FuselageConfigVersion.cmake"):
                text = release.render(f"{file}.in", LIBRARY=library.file_name)
                (cmake / file).write_text(text, encoding="utf-8")
            form = "zip" if library.system == "win" else "gztar"
            yield Path(shutil.make_archive(str(out / name), form, stage, name))
