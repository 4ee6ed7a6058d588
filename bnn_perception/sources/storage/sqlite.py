"""rosbag2's sqlite3 files. Every schema version has the columns used here."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from bnn_perception.sources.storage.record import Channel, Record, Storage


class SqliteStorage(Storage):
    def _connect(self) -> closing[sqlite3.Connection]:
        # `immutable` takes no lock and leaves no file, so a read-only folder works.
        return closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?immutable=1", uri=True))

    def _indexed_counts(self) -> Counter[Channel]:
        with self._connect() as database:
            self._read_definitions(database)
            found = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
            counts: Counter[Channel] = Counter()
            for key, channel in _channels(database).items():
                counts[channel] += found.get(key, 0)
            return counts

    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        with self._connect() as database:
            channels = {key: channel for key, channel in _channels(database).items() if channel.topic in topics}
            query = (
                f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(channels))})"
            )
            for key, time_ns, data in database.execute(f"{query} ORDER BY timestamp", list(channels)):
                yield _record(channels[key], time_ns, data)

    def _scan(self) -> Iterator[Record]:
        self.damaged = True
        with self._connect() as database:
            # Without this, SQLite refuses a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            self._read_definitions(database)
            channels = _channels(database)
            # One row a query: a cursor reads ahead, and would lose the last whole message to the broken one.
            query, row_id = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1", -1
            while row := database.execute(query, (row_id,)).fetchone():
                if row[0] <= row_id:
                    raise ValueError("a damaged table leads back to an earlier row")
                row_id, key, time_ns, data = row
                yield _record(channels[key], time_ns, data)

    def _read_definitions(self, database: sqlite3.Connection) -> None:
        with suppress(sqlite3.DatabaseError):  # Humble and older have no such table.
            self.definitions |= database.execute(
                "SELECT topic_type, ifnull(CAST(encoded_message_definition AS TEXT), '') FROM message_definitions"
            )


def _channels(database: sqlite3.Connection) -> dict[int, Channel]:
    rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
    return {key: Channel.of(*map(str, fields)) for key, *fields in rows}


def _record(channel: Channel, time_ns: object, data: object) -> Record:
    """SQLite lets any column hold any type, and a damaged row does."""
    if not isinstance(time_ns, int):
        raise ValueError("a damaged row has no time")
    return Record(channel, time_ns, data if isinstance(data, bytes) else b"")
