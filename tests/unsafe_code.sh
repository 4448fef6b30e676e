#!/usr/bin/env bash
# Runs the tests that reach the core's unsafe code under AddressSanitizer: borrowed and owned buffers
# through failures, panics and drops, on every driver. Needs a nightly compiler. Arguments pick tests.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(rustc +nightly --print host-tuple)
export CARGO_TARGET_DIR=target/sanitized CARGO_PROFILE_DEV_OPT_LEVEL=1
# Simulated ranks switch stacks behind the sanitizer's back, so it can watch only the heap.
export RUSTFLAGS="-Zsanitizer=address -Cllvm-args=-asan-stack=0"
# Tests forget requests on purpose.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
cargo +nightly test --locked --target "$target" --no-default-features \
    -p rankwise --test suite -p rankwise-net --test untrusted -- "$@"
