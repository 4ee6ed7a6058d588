"""Message types beyond ROS's own: from the definitions that a bag carries, or from `.msg` files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.serialization import standard_types
from bnn_perception.sources.storage.record import Channel

_IDL_HEADING = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)


def types_for(channel: Channel, definition: str, bag: Path, msg_path: Sequence[Path] = ()) -> Typestore:
    """Return the channel's type and all that it uses. The bag's `definition` comes first, then files, then ROS's."""
    standard = standard_types(channel.serialization).fielddefs
    known = _parsed(definition, channel.type, f"The definition of {channel.type} in {bag}")
    needed: dict[str, Any] = {}
    wanted = [channel.type]
    while wanted:
        if (name := wanted.pop()) in needed:
            continue
        if name not in known and (file := _msg_file(name, msg_path)):
            known |= _parsed(file.read_text(encoding="utf-8-sig", errors="replace"), name, str(file))
        if name not in known and name not in standard:
            raise InputError(
                f"{bag} does not define {name}, which {channel.topic} needs. "
                "Pass --msg-path with a folder that holds its .msg file."
            )
        needed[name] = known.get(name) or standard[name]
        for _, (kind, detail) in needed[name][1]:
            kind, detail = detail[0] if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (kind, detail)
            if kind == Nodetype.NAME:
                wanted.append(detail)
    types = get_typestore(Stores.EMPTY)
    try:
        types.register(needed)
    except Exception as error:  # rosbags turns the definitions into Python, which can fail in any way.
        raise InputError(f"The definition of {channel.type} for {bag} cannot be used: {one_line(error)}.") from error
    return types


def _parsed(text: str, name: str, origin: str) -> dict[str, Any]:
    try:
        if _IDL_HEADING.match(text):
            return {
                key: kind for part in _IDL_HEADING.split(text)[1:] for key, kind in get_types_from_idl(part).items()
            }
        return dict(get_types_from_msg(text, name)) if text.strip() else {}
    except TypesysError as error:
        raise InputError(f"{origin} cannot be parsed: {one_line(error)}.") from error


def _msg_file(name: str, folders: Sequence[Path]) -> Path | None:
    """`package/msg/Name.msg` anywhere below a folder, or else a loose `Name.msg` that no other package owns."""
    package, short = name.split("/")[0], name.split("/")[-1]
    found = [file for folder in folders for file in sorted(folder.resolve().rglob("*.msg")) if file.stem == short]
    owned = [file for file in found if package in (file.parent.name, file.parent.parent.name)]
    return next(iter(owned or [file for file in found if file.parent.name != "msg"]), None)
