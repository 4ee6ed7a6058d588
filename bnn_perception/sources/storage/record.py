"""What the three storage formats have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from bnn_perception.errors import InputError

_LATEST_NS = 2**62
"""This is in the year 2116. The difference of two earlier times still fits in 64 bits."""


class Channel(NamedTuple):
    topic: str
    type: str
    """As ROS 2 spells it: `package/msg/Name`."""
    serialization: str
    """`cdr`, `ros1`, or something that cannot be decoded."""

    @classmethod
    def of(cls, topic: str, type_name: str, serialization: str) -> "Channel":
        return cls(topic, type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name, serialization)


class Record(NamedTuple):
    channel: Channel
    time_ns: int
    data: bytes


class Storage(ABC):
    """This is one file of a bag.

    It is read by its index if that is sound, and otherwise from the start up to the damage.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False
        self.definitions: dict[str, str] = {}
        """The text of each message type that the file defines."""
        try:
            self.counts = self._indexed_counts()
        except PermissionError:
            raise
        except Exception:  # A damaged index fails in the libraries in any number of ways.
            self.counts = Counter(record.channel for record in self._until_damage(self._scan()))
            self._indexed = False
        else:
            self._indexed = True

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """Messages on `topics`, in the order recorded. If they end early, `damaged` is set."""
        if self._indexed:
            return self._until_damage(self._indexed_records(topics))
        return (record for record in self._until_damage(self._scan()) if record.channel.topic in topics)

    def _defined(self, channel: Channel, definition: str) -> Channel:
        self.definitions[channel.type] = definition
        return channel

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            for record in records:
                if abs(record.time_ns) >= _LATEST_NS:
                    raise ValueError("a damaged time")
                yield record
        except InputError as error:
            raise InputError(f"{self.path} has too large a chunk. {error} Rewrite it with smaller chunks.") from error
        except Exception:
            self.damaged = True

    @abstractmethod
    def _indexed_counts(self) -> Counter[Channel]: ...

    @abstractmethod
    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]: ...

    @abstractmethod
    def _scan(self) -> Iterator[Record]:
        """Every message from the start of the file, without the index. Raises where the file breaks off."""
