"""Write what `cmake --install` puts beside the library: the notices and, for Windows, DXC."""

import argparse
import shutil
import sys
from pathlib import Path

import notices
from packing.dxc import Dxc
from packing.libraries import Library, PackingError


def _add_dxc(library: Library, archive: str, folder: Path) -> dict[str, str]:
    """Return its licences. A build without a network goes on without it."""
    try:
        dxc = Dxc(Path(archive)) if archive else Dxc.download(folder.parent / "deps")
    except PackingError as error:
        print(f"warning: {error}; Direct3D 12 will use the old compiler FXC", file=sys.stderr)
        return {}
    dxc.copy_to(folder, library.runtime)
    return dxc.licences()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cargo", default="cargo")
    parser.add_argument("--rust-target", default="", help="default: this machine")
    parser.add_argument("--dxc", default="", help="a release's zip file; default: download one")
    parser.add_argument("library", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    shutil.rmtree(arguments.folder, ignore_errors=True)
    arguments.folder.mkdir(parents=True)
    licences = {}
    try:
        if arguments.library.suffix == ".dll":
            library = Library.identify(arguments.library)
            licences = _add_dxc(library, arguments.dxc, arguments.folder)
    except (PackingError, OSError) as error:
        sys.exit(str(error))
    targets = [arguments.rust_target] if arguments.rust_target else []
    text = notices.notices(arguments.cargo, targets, licences)
    (arguments.folder / notices.FILE_NAME).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
