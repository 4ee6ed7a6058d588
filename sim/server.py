"""The simulator's end of the bridge: one observation for each request."""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from sim.protocol import Command, Shift, Start
from sim.world import World


def serve(connection: "Connection[object, object]") -> None:
    world = World()
    with suppress(EOFError):
        while True:
            match connection.recv():
                case Start() as start:
                    connection.send(world.reset(start))
                case Shift() as shift:
                    connection.send(world.shift(shift))
                case Command() as command:
                    connection.send(world.step(command))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
