"""Translates WGSL as each back end does, and puts the result through a compiler for it."""

import functools
import os
import re
import subprocess
from pathlib import Path

import native
from shader_check.dxc import compile_hlsl
from vulkan import lavapipe_prefix
from workspace import ROOT, run

METAL_HEADER = Path(__file__).with_name("metal_stdlib")


@functools.cache
def translator() -> Path:
    folder = native.BUILD_FOLDER / "cargo"
    where = ("--manifest-path", ROOT / "src/gpu/bridge/Cargo.toml", "--target-dir", folder)
    what = ("--quiet", "--release", "--locked", "--example", "translate")
    run(native.configured_cargo(), "build", *what, *where)
    return folder / "release" / "examples" / "translate"


def _as_cpp(number: int, file: Path) -> str:
    text = re.sub(r"^#include .*", "", file.read_text(), flags=re.M)
    # naga overloads its atomic helpers by address space, which C++ lacks.
    text = text.replace("threadgroup A *", "volatile A *")
    return f'namespace shader{number} {{\n#line 1 "{file}"\n{text}\n}}\n'


def _check_msl(files: list[Path]) -> dict[Path, str]:
    """Apple's compiler runs only on a Mac, so a C++ compiler stands in for it."""
    command = [os.environ.get("CXX", "c++"), "-x", "c++", "-std=c++20", "-fsyntax-only", "-w"]
    command += ["-fsingle-precision-constant", "-include", str(METAL_HEADER), "-"]
    source = "".join(_as_cpp(number, file) for number, file in enumerate(files))
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return {}
    errors = re.findall(r"^((.+?):\d+:\d+: error: .*)", result.stderr, re.M)
    blamed = {Path(file): line for line, file in reversed(errors) if Path(file) in files}
    return blamed or dict.fromkeys(files, result.stderr)


def _check_spirv(files: list[Path]) -> dict[Path, str]:
    command = [str(lavapipe_prefix() / "bin" / "spirv-val"), "--target-env", "vulkan1.3"]
    results = {
        file: subprocess.run([*command, file], capture_output=True, text=True, check=False)
        for file in files
    }
    return {file: result.stderr for file, result in results.items() if result.returncode != 0}


def check(shaders: list[Path], language: str) -> dict[Path, str]:
    """Give the message for each WGSL file that fails. `language` is one of translate.rs's."""
    subprocess.run([translator(), language, *shaders], check=True)
    sources = {Path(f"{shader}.{language}"): shader for shader in shaders}
    failures = {
        shader: Path(f"{shader}.error").read_text()
        for translation, shader in sources.items()
        if not translation.exists()
    }
    files = [translation for translation in sources if translation.exists()]
    if language == "metal":
        refused = _check_msl(files)
    elif language.endswith("spv"):
        refused = _check_spirv(files)
    else:
        refused = compile_hlsl(files, language)
    return failures | {sources[file]: message for file, message in refused.items()}
