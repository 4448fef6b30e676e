"""Runs the `rankwise` command, for the simulator and the checker."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import Error, InvalidArgumentError

# With -P, a file in the current folder cannot stand in for the package.
COMMAND = [sys.executable, "-P", "-m", "rankwise"]
BAD_USAGE = 2


def run(
    subcommand: str, options: Mapping[str, object], words: Sequence[str]
) -> dict[str, Any]:
    """Returns its report, and passes on what ranks have written.

    An option that is a list is given once for each item, and one that is None not at all.
    """
    flags = [
        f"--{name}={value}"
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    # A process of its own gives its memory back, and Ctrl-C ends it.
    finished = subprocess.run(
        [*COMMAND, subcommand, "--json", *flags, *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    output, _, last_line = finished.stdout.removesuffix("\n").rpartition("\n")
    errors, _, problem = f"\n{finished.stderr}".rpartition("\nrankwise: ")
    if finished.returncode not in (0, 1) or not last_line.startswith('{"'):
        kind = InvalidArgumentError if finished.returncode == BAD_USAGE else Error
        raise kind(
            problem.strip() or f"the command ended with status {finished.returncode}"
        )
    sys.stdout.write(output and f"{output}\n")
    sys.stderr.write(f"{errors}\n".lstrip() if finished.returncode else finished.stderr)
    report: dict[str, Any] = json.loads(last_line)
    return {"problem": problem.strip() if finished.returncode else None, **report}
