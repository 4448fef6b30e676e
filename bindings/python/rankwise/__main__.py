"""The `rankwise` command."""

import signal
import sys

from . import _native
from ._simulator import COMMAND


def main() -> None:
    # Python's own handler would only take note of Ctrl-C, for when the command is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["rankwise", *sys.argv[1:]], COMMAND))


if __name__ == "__main__":
    main()
