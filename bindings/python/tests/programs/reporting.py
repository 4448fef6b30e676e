import json
import os


def report(rank, value):
    """In one write, as all ranks share the pipe."""
    os.write(1, f"{json.dumps([rank, value])}\n".encode())


def failure_of(call):
    try:
        call()
    except BaseException as error:  # noqa: BLE001
        return [type(error).__name__, getattr(error, "ranks", None), str(error)[:400]]
    return None
