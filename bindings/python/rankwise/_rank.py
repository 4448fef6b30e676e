"""One rank of a function that is simulated or checked."""

import os
import pickle
import sys
import traceback
from pathlib import Path

from . import _pickling
from ._joining import init


def main(folder: Path) -> None:
    sys.path[:], pickled = pickle.loads((folder / "function").read_bytes())
    function = pickle.loads(pickled)
    comm = init()
    path = folder / str(comm.rank)
    try:
        path.write_bytes(_pickling.dumps((True, function(comm))))
    except BaseException as error:  # noqa: BLE001
        where = "".join(traceback.format_tb(error.__traceback__)[1:])
        print(where, end="", file=sys.stderr)
        place = traceback.extract_tb(error.__traceback__)[-1]
        file = os.path.relpath(place.filename)
        print(f"{error!r} at {file}:{place.lineno}", file=sys.stderr)
        portable = _portable(error)
        portable.add_note(f"on rank {comm.rank}:\n{where}")
        path.write_bytes(_pickling.dumps((False, portable)))
        # Ending the interpreter would take longer than a small run.
        os._exit(1)
    os._exit(0)


def _portable(error: BaseException) -> BaseException:
    """Many exceptions cannot be made again from their arguments."""
    try:
        pickle.loads(_pickling.dumps(error))
    except Exception:  # noqa: BLE001
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


if __name__ == "__main__":
    main(Path(sys.argv[1]))
