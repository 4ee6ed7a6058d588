"""The ways in which a stored file goes bad."""


def _flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


DAMAGE = {
    "flipped": _flipped,
    "zeroed": lambda data: data[:128] + bytes(len(data) - 128),  # A header survives.
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
}


def damage(paths):
    """Damage the first few, each in another way. Return what they held."""
    held = {path: path.read_bytes() for path in sorted(paths)[: len(DAMAGE)]}
    assert held
    for (path, data), spoil in zip(held.items(), DAMAGE.values(), strict=False):
        path.write_bytes(spoil(data))
    return held


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
