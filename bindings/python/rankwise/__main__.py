"""The `rankwise` command."""

import os
import signal
import sys
from pathlib import Path

from . import _native
from ._command import COMMAND


def main() -> None:
    # Python's own handler would only take note of Ctrl-C, for when the command is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python ignores this one, and ranks would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # As Rust's runtime does, lest the next file that is opened become a closed stream.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    os.close(null)
    if not os.environ.get("RANKWISE_MPI_LIBRARY"):
        os.environ["RANKWISE_MPI_LIBRARY"] = str(
            Path(__file__).with_name("libmpi.so.12")
        )
    sys.exit(_native.command(["rankwise", *sys.argv[1:]], COMMAND))


if __name__ == "__main__":
    main()
