#!/usr/bin/env bash
# Cross-compiles the kernel for Windows, and runs its tests in a Windows Python under Wine.
set -euo pipefail
cd "$(dirname "$0")/.."

compiler=x86_64-w64-mingw32-g++-posix
if [[ $(command -v $compiler wine micromamba | wc -l) != 3 ]]; then
    echo "This needs micromamba, and: apt-get install g++-mingw-w64-x86-64-posix wine wine64" >&2
    exit 1
fi

build=$PWD/build/windows
python=$build/python
packages=$python/Lib/site-packages
if [[ ! -d $packages/numpy ]]; then
    # Python 3.12 calls a function that Wine 8 lacks.
    micromamba create -q -y -p "$python" --platform win-64 -c conda-forge python=3.11
    "${PYTHON:-python3}" -m pip install --quiet --target "$packages" --only-binary :all: \
        --platform win_amd64 --python-version 3.11 numpy ml_dtypes pytest colorama hypothesis
fi

rm -rf "$packages/anypad" "$build"/*.o
cp -r src/anypad "$packages"
# The options are those of CMakeLists.txt.
printf '%s\n' src/anypad/kernel/{cpp,binding}/*.cpp |
    xargs -P "$(nproc)" -I{} sh -c "$compiler -std=c++17 -O3 -Wall -Wextra \
        -Wa,-muse-unaligned-vector-move -isystem '$python/include' \
        -isystem '$packages/numpy/_core/include' -c {} -o '$build/'\$(basename {}).o"
$compiler -shared -static "$build"/*.o "$python/python311.dll" \
    -o "$packages/anypad/kernel/_native.pyd"

export WINEPREFIX=$build/wine WINEDEBUG=-all WINEPATH=$python/Library/bin
# NumPy calls a function that Wine's own C runtime lacks. Python comes with Microsoft's.
export WINEDLLOVERRIDES=ucrtbase=n,b
# Python under Wine cannot write to a plain file, or start without an input.
true | wine "$python/python.exe" -m pytest -q -p no:cacheprovider tests/test_kernel 2>&1 | cat
