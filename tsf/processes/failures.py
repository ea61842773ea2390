"""Errors that users' code raises, made fit for whoever called it."""

import pickle
import traceback

import cloudpickle


class WorkerLost(RuntimeError):
    """The process ended while it had work. The message says how, as in `exited with code 1`."""


def name_place(error: Exception, place: str) -> None:
    """The error keeps its type, so that the caller can catch what their code raised."""
    if isinstance(error, KeyError) or len(error.args) != 1 or not isinstance(error.args[0], str):
        error.add_note(f"Raised {place}.")
    else:
        error.args = (f"{error.args[0]} ({place})",)


def portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it does not survive a pickle."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - a user's error class can fail in any way
        copy = RuntimeError("".join(traceback.format_exception_only(error)).strip())
    copy.add_note(f"In a worker:\n{trace}")
    return copy
