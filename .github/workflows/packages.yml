name: Packages

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PACK_FLAGS: ${{ github.ref_type == 'tag' && '--release' || '' }}

jobs:
  build:
    name: ${{ matrix.runtime }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runtime: linux-x64, runner: ubuntu-24.04, build: cp312-manylinux_x86_64 }
          - { runtime: win-x64, runner: windows-2025, build: cp312-win_amd64 }
          - { runtime: win-arm64, runner: windows-11-arm, build: cp312-win_arm64 }
          - { runtime: osx-arm64, runner: macos-15, build: cp312-macosx_arm64 }
    env:
      RUNTIME: ${{ matrix.runtime }}
      ONNXRUNTIME_ROOT: ${{ github.workspace }}/build/onnxruntime
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with: { repository: fmtlib/fmt, ref: 12.1.0, path: build/fmt }
      - uses: actions/checkout@v4
        with: { repository: Cyan4973/xxHash, ref: v0.8.3, path: build/xxhash }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - uses: actions/setup-dotnet@v4
        with: { dotnet-version: 8.0.x }

      # conda-forge, which the build otherwise turns to, has little for Windows on Arm.
      - name: Fetch the oldest supported ONNX Runtime
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=$(tr -d '[:space:]' < MIN_ONNXRUNTIME_VERSION)
          name="onnxruntime-$RUNTIME-$version"
          cd build
          gh release download "v$version" --repo microsoft/onnxruntime --pattern "$name.*"
          cmake -E tar xf "$name".*
          mv "$name" onnxruntime

      - name: Build the library
        env:
          CIBW_ENVIRONMENT_MACOS: MACOSX_DEPLOYMENT_TARGET=14.0
          CIBW_REPAIR_WHEEL_COMMAND: ""
          CMAKE_PREFIX_PATH: ${{ format('{0}{1}{2}/build/fmt{1}{2}/build/xxhash', env.ONNXRUNTIME_ROOT, runner.os == 'Windows' && ';' || ':', github.workspace) }}
        run: |
          python -m pip install cibuildwheel
          python -m cibuildwheel --only ${{ matrix.build }} --output-dir build/wheel
          python -m zipfile --extract build/wheel/*.whl build/wheel/files
          mkdir -p "build/libraries/$RUNTIME"
          cp build/wheel/files/*/*onnxruntime_providers_webgpu.* "build/libraries/$RUNTIME"

      # Windows has WARP and macOS has a virtual Metal device.
      - name: Install a software GPU
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y libvulkan1 mesa-vulkan-drivers

      - name: Pack and smoke-test
        env:
          FUSELAGE_PACKAGES: dist
          PYTHONPATH: python
        run: |
          python tools/pack.py ${PACK_FLAGS:+"$PACK_FLAGS"} build/libraries/*/*
          python -m pip install onnx onnxruntime pytest
          python -m pytest -m "slow or not slow" -k "not sdist" tests/packaging/test_smoke.py

      - name: Run the wheel through each back end
        run: |
          python -m pip install dist/*.whl
          python -m pytest -v tests/platforms tests/runtime/test_disk_cache.py

      - uses: actions/upload-artifact@v4
        with:
          name: library-${{ matrix.runtime }}
          path: build/libraries

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - uses: actions/setup-dotnet@v4
        with: { dotnet-version: 8.0.x }
      - uses: actions/download-artifact@v4
        with: { pattern: library-*, path: build/libraries, merge-multiple: true }
      - run: python tools/pack.py ${PACK_FLAGS:+"$PACK_FLAGS"} build/libraries/*/*
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: dist }
