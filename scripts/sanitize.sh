#!/usr/bin/env bash
# Runs the kernel's tests under ASan and UBSan, on each instruction set. Needs Linux and GCC.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-.venv/bin/python}
build=build/sanitize
includes=$("$python" -c 'import numpy, sysconfig
print(sysconfig.get_path("include"), numpy.get_include(), sep=":")')
flags="-std=c++17 -O1 -g1 -fPIC -pthread -fsanitize=address,undefined -fno-sanitize-recover=all"

rm -rf $build
mkdir -p $build/core
compile() { CPLUS_INCLUDE_PATH=$includes g++ $flags -c "$2" -o "$1/$(basename "$2").o"; }
export -f compile
export flags includes
{
    printf "$build/core %s\n" src/anypad/kernel/cpp/*.cpp
    printf "$build %s\n" src/anypad/kernel/binding/module.cpp tests/test_kernel/guarded.cpp
} | xargs -P "$(nproc)" -L1 bash -c 'compile "$@"' _
g++ $flags $build/core/*.o $build/guarded.cpp.o -o $build/guarded
g++ $flags -shared $build/core/*.o $build/module.cpp.o -o $build/_native.so

$build/guarded 2000 &
guarded=$!
trap 'kill $guarded 2>/dev/null || true' EXIT

# Python is not instrumented, so ASan must load first, and Python's own leaks are not ours.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 "$python" - $build/_native.so <<'PYTHON'
import importlib.util
import sys

import pytest

spec = importlib.util.spec_from_file_location("anypad.kernel._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
# A sanitizer's report goes to the descriptor, and would be lost if pytest captured that.
options = ["-q", "--capture=sys"]
# ASan's allocator keeps its lock across a fork, so a child of a busy process can hang in it.
options.append("-k=not forked_in_the_middle")
sys.exit(pytest.main([*options, "tests/test_kernel"]))
PYTHON
wait $guarded
