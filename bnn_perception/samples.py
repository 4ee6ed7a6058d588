"""How many networks may be sampled. It needs no torch, so that a command can refuse at once."""

import operator

from bnn_perception.errors import ConfigError

MIN_SAMPLES = 1
MAX_SAMPLES = 256


def checked_samples(samples: int) -> int:
    if not MIN_SAMPLES <= operator.index(samples) <= MAX_SAMPLES:
        raise ConfigError(f"samples must be from {MIN_SAMPLES} to {MAX_SAMPLES}, not {samples}.")
    return int(samples)
