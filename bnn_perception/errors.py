"""The one family of errors. Every message is a single line that names the cause and the remedy."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class BnnError(Exception):
    """A failure that the user can mend. The command line prints it and exits with status 2."""


class InputError(BnnError):
    """A bag, video, folder, label file or argument that cannot be used."""


class FrameError(InputError):
    """One image that cannot be used. The stream that it came from may still be good."""


class ConfigError(BnnError):
    """A configuration file or parameter that is mistyped or out of range."""


class BundleError(BnnError):
    """A bundle or backbone that is missing, damaged or does not match."""


class DeviceError(BnnError):
    """A compute device that is not there or cannot run the network."""


class InferenceError(BnnError):
    """The network gave no usable result for a frame."""


class RestartError(BnnError):
    """A fault that only a new process can clear."""


class OutputError(BnnError):
    """An output that cannot be written, or that would replace something."""


class RosError(BnnError):
    """ROS is not installed, or a node did not answer."""


class InstallError(BnnError):
    """A library that is missing, or that cannot be imported beside the others."""


def one_line(cause: BaseException) -> str:
    """Return a library's exception as a short phrase to quote inside one of our messages."""
    return " ".join(str(cause).split())[:240].rstrip(".") or type(cause).__name__


@contextmanager
def explaining_failed_imports() -> Iterator[None]:
    """Raise `InstallError` for an error that comes from importing a library, so that no model or file is blamed.

    Libraries of mismatched versions fail with any type of error, and lazy importers wrap that in yet another. What
    they have in common is an `ImportError`, or a module's top-level code in the traceback.
    """
    try:
        yield
    except BnnError:
        raise
    except Exception as error:
        if cause := _failed_import(error):
            raise InstallError(f"A library cannot be imported. {cause}. Run `bnn doctor` for the remedy.") from error
        raise


def _failed_import(error: BaseException) -> str:
    """Return the innermost failure of an import that led to `error`, or nothing."""
    if error.__cause__ and (inner := _failed_import(error.__cause__)):
        return inner
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__") for frame, _ in frames if frame.f_code.co_name == "<module>"]
    if modules := [name for name in modules if name != "__main__"]:
        return f"{modules[-1]} fails with {type(error).__name__}: {one_line(error)}"
    return one_line(error) if isinstance(error, ImportError) else ""
