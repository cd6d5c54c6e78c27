"""`tools/dev.py cross` and `test-platforms`."""

import argparse
import os
import shutil
import sys
from collections.abc import Collection

import native
from cross import toolchain
from cross.emulators import EMULATORS
from cross.targets import TARGETS, Target
from workspace import CORES, ROOT, VENV, run

# pytest's arguments, and what to add to its environment.
_Suite = tuple[list[str], dict[str, str]]
_BACKENDS = ["-v", "tests/platforms/test_backends.py"]
_SUITES: dict[str, list[_Suite]] = {
    "linux-arm64": [(_BACKENDS, {"FUSELAGE_TEST_BACKENDS": "vulkan"})],
    "win-x64": [
        # Wine's Direct3D adapter claims to be hardware, so without this it is the only one.
        (
            _BACKENDS,
            {"FUSELAGE_TEST_BACKENDS": "vulkan,dx12", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"},
        ),
        (["-v", "tests/platforms/test_direct3d.py", "tests/runtime/test_disk_cache.py"], {}),
    ],
}


def _build(target: Target, optimised: bool, jobs: int) -> None:
    if sys.platform != "linux":
        sys.exit("cross-builds start from Linux")
    native.use_build_tools()
    native.configure(target.folder, ROOT, **toolchain.cmake_settings(target, optimised))
    goals = [native.LIBRARY_TARGET] if target.library else ["bridge_build", "fuselage"]
    command = ["cmake", "--build", str(target.folder), "--parallel", str(jobs), "--target", *goals]
    run(*command, env={"CARGO_BUILD_JOBS": str(jobs)})


def _parse(
    command: str, words: list[str], choices: Collection[str], epilog: str = ""
) -> tuple[list[Target], bool, int]:
    parser = argparse.ArgumentParser(prog=f"tools/dev.py {command}", epilog=epilog)
    parser.add_argument("platforms", nargs="*", help=f"of {', '.join(choices)}; default: all")
    parser.add_argument("--unoptimised", action="store_true", help="builds several times quicker")
    parser.add_argument("-j", "--jobs", type=int, default=CORES)
    arguments = parser.parse_intermixed_args(words)
    if unknown := [name for name in arguments.platforms if name not in choices]:
        parser.error(f"{unknown[0]} is not one of {', '.join(choices)}")
    targets = [TARGETS[name] for name in arguments.platforms or choices]
    return targets, not arguments.unoptimised, arguments.jobs


def cross_build(words: list[str]) -> None:
    targets, optimised, jobs = _parse("cross", words, TARGETS)
    for target in targets:
        _build(target, optimised, jobs)
    for target in targets:
        made = target.folder / target.library if target.library else "compiled, not linked"
        print(f"{target.runtime}: {made}")


def _test(target: Target, suites: list[_Suite]) -> None:
    """Pack the wheel, install it in the emulated Python, and run pytest there."""
    wheels = target.folder / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    library = target.folder / str(target.library)
    run(VENV.python, "tools/pack.py", library, "--only=wheel", "--no-dxc", "--out", wheels)
    with EMULATORS[target.runtime](target) as guest:
        guest.require_test_packages()
        guest.install("--no-index", *wheels.iterdir())
        for words, env in suites:
            guest.run_python("-m", "pytest", "-p", "no:cacheprovider", *words, env=env)


def test_platforms(words: list[str]) -> None:
    split = words.index("--") if "--" in words else len(words)
    given = words[split + 1 :]
    epilog = "What follows -- goes to pytest, in place of the usual tests."
    targets, optimised, jobs = _parse("test-platforms", words[:split], EMULATORS, epilog)
    for name in ("FUSELAGE_LIBRARY", "PYTHONPATH"):  # These would name this machine's build.
        os.environ.pop(name, None)
    for target in targets:
        _build(target, optimised, jobs)
        _test(target, [(given, {})] if given else _SUITES[target.runtime])
