"""The one family of errors. Every message is a single line that names the cause and the remedy."""


class BnnError(Exception):
    """A failure that the user can mend. The command line prints it and exits with status 2."""


class InputError(BnnError):
    """A bag, video, folder, label file or argument that cannot be used."""


class FrameError(InputError):
    """One image that cannot be used. The stream that it came from may still be good."""


class ConfigError(BnnError):
    """A configuration file or parameter that is mistyped or out of range."""


class BundleError(BnnError):
    """A bundle or trunk that is missing, damaged or does not match."""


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


def one_line(cause: BaseException) -> str:
    """A library's exception as a short phrase to quote inside one of our messages."""
    return " ".join(str(cause).split())[:240].rstrip(".") or type(cause).__name__
