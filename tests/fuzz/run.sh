#!/usr/bin/env bash
# run.sh FUZZER [SECONDS]: builds a fuzzer, and runs it from valid inputs until its first finding.
# The corpus and the findings stay in build/fuzz.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
fuzzer="${1:?name a fuzzer: program, arrays, onnx or paddle}"
folder="$PWD/build/fuzz/$fuzzer"

./dev bazel build --config=asan "//tests/fuzz:$fuzzer"
install -D "$(./dev bazel info --config=asan bazel-bin)/tests/fuzz/$fuzzer" "$folder/fuzzer"
[[ -d "$folder/corpus" ]] || ./dev peers env PYTHONPATH=build/peers:tests/support python -B tests/fuzz/seeds.py "$fuzzer" "$folder/corpus"

# An array above the cap is refused as out of memory, which keeps each trial quick.
export ASAN_OPTIONS=detect_container_overflow=0:allocator_may_return_null=1:max_allocation_size_mb=32
export ASAN_SYMBOLIZER_PATH="${ASAN_SYMBOLIZER_PATH:-$(command -v llvm-symbolizer addr2line | head -n 1)}"
exec "$folder/fuzzer" -max_total_time="${2:-600}" -timeout=20 -max_len=16384 -malloc_limit_mb=1000000 -print_funcs=0 \
  -artifact_prefix="$folder/" "$folder/corpus"
