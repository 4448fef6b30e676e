#!/usr/bin/env python3
"""Compiles reduce.cu to reduce.ptx, or with --check, fails if that file is out of date.

Needs no GPU, only `pip install nvidia-cuda-nvrtc-cu12==12.0.140`. PTX from the oldest
CUDA 12 compiler loads on every CUDA 12 driver and later.
"""

import ctypes
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
# A fused multiply-add would round differently from the CPU.
OPTIONS = [b"--gpu-architecture=compute_70", b"--fmad=false", b"--device-int128"]


def compile_to_ptx(source: bytes) -> bytes:
    folder = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvrtc", "lib")
    for builtins in folder.glob("libnvrtc-builtins.so*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"reduce.cu", 0, None, None)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value

    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options) != 0:
        sys.exit(fetch("ProgramLog").decode())
    return fetch("PTX")


def main() -> None:
    ptx, target = compile_to_ptx((HERE / "reduce.cu").read_bytes()), HERE / "reduce.ptx"
    if sys.argv[1:] != ["--check"]:
        target.write_bytes(ptx)
    elif target.read_bytes() != ptx:
        sys.exit(f"{target} is out of date; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
