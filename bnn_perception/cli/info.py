import dataclasses
import json
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def info(
    path: options.Input,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """List an input's topics, types and message counts."""
    from bnn_perception.sources import open_source

    with open_source(path) as source:
        topics = source.topics
    for warning in source.warnings:
        warn(warning)
    if as_json:
        say(json.dumps({"topics": [dataclasses.asdict(topic) for topic in topics]}))
        return
    rows = [("Topic", "Type", "Count"), *((topic.name, topic.type, str(topic.count)) for topic in topics)]
    names, types, counts = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, kind, count in rows:
        say(f"{name:{names}}  {kind:{types}}  {count:>{counts}}")
