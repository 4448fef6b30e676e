"""Builds the wheel: maturin's, with the MPI library in it."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import *  # the other hooks

Settings = dict[str, Any] | None


def add_library(settings: Settings) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--profile", default="release")
    profile = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))[
        0
    ].profile
    command = [
        "cargo",
        "build",
        "-p",
        "rankwise-mpi",
        "--profile",
        profile,
        "--message-format=json-render-diagnostics",
    ]
    lines = subprocess.run(
        command, check=True, stdout=subprocess.PIPE
    ).stdout.splitlines()
    library = [message for message in map(json.loads, lines) if "filenames" in message][
        -1
    ]["filenames"][0]
    shutil.copy(library, Path(__file__).parent.parent / "rankwise" / "libmpi.so.12")


def build_wheel(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    add_library(config_settings)
    name: str = maturin.build_wheel(
        wheel_directory, config_settings, metadata_directory
    )
    return name


def build_editable(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    add_library(config_settings)
    name: str = maturin.build_editable(
        wheel_directory, config_settings, metadata_directory
    )
    return name
