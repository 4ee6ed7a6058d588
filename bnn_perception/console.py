"""Lines for the terminal."""

import sys


def say(text: str, *, problem: bool = False) -> None:
    """Print one line. Names from a user's files stay text: control characters are shown, not obeyed."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    stream = sys.stderr if problem else sys.stdout
    print(shown.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}", problem=True)
