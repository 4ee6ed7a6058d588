"""A second image topic, such as labels, followed beside the camera without holding it in memory."""

from bnn_perception.errors import InputError
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.source import Frame

_MOST_STUCK = 1
"""Frames in a row whose stamp does not advance. More is a broken clock, and not one slip."""


class StampMatcher:
    def __init__(self, bag: Bag, topic: str, *, tolerance: float) -> None:
        try:
            self._images = bag.frames(bag.camera(topic))
        except InputError as error:
            raise InputError(f"{bag.path} has no images on {topic}. `bnn info` lists its topics.") from error
        self._tolerance_ns = round(tolerance * 1e9)
        self._current, self._next = next(self._images, None), next(self._images, None)
        self._last_ns: int | None = None
        self._stuck = 0
        self._complaint = (
            f"The stamps of the frames in {bag.path} do not advance, so {topic} cannot be matched to them."
        )

    def at(self, frame: Frame) -> Frame | None:
        """Return the image stamped nearest to `frame`, within the tolerance. Ask for frames in order."""
        if self._last_ns is not None and frame.stamp_ns <= self._last_ns:
            self._stuck += 1
            if self._stuck > _MOST_STUCK:
                raise InputError(self._complaint)
            # The image that was found for this stamp belongs to an earlier frame. The next may share the stamp too.
            if not self._next or self._next.stamp_ns != frame.stamp_ns:
                return None
            self._current, self._next = self._next, next(self._images, None)
            return self._current
        self._last_ns, self._stuck = frame.stamp_ns, 0

        def gap(image: Frame) -> int:
            return abs(image.stamp_ns - frame.stamp_ns)

        while (
            self._current
            and self._next
            and (
                (self._current.stamp_ns != frame.stamp_ns and self._next.stamp_ns <= frame.stamp_ns)
                or gap(self._next) < gap(self._current)
            )
        ):
            self._current, self._next = self._next, next(self._images, None)
        return self._current if self._current and gap(self._current) <= self._tolerance_ns else None
