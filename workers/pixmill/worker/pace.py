"""How long a process takes for an image, to size its batches and to tell the time left."""

# The weight that a batch's time keeps with each later batch.
DECAY = 0.75
# After this long of nothing but quick batches, such as for new words, theirs is the pace.
QUICK_SECONDS = 10


class Average:
    """Seconds an image, with recent batches counting most."""

    def __init__(self) -> None:
        self._seconds = self._images = 0.0

    def add(self, seconds: float, images: int) -> None:
        self._seconds = DECAY * self._seconds + seconds
        self._images = DECAY * self._images + images

    @property
    def value(self) -> float | None:
        return self._seconds / self._images if self._images else None


class Pace:
    """A quick batch is one in which most images were not decoded: they needed little, or failed."""

    def __init__(self) -> None:
        self._all, self._full = Average(), Average()
        self._quick_seconds = 0.0

    def add(self, seconds: float, *, completed: int, decoded: int) -> None:
        self._all.add(seconds, completed)
        if 2 * decoded >= completed:
            self._full.add(seconds, completed)
            self._quick_seconds = 0
        else:
            self._quick_seconds += seconds

    def rest(self) -> None:
        """The backlog has ended, and the next may be of another kind."""
        self._quick_seconds = 0

    @property
    def recent(self) -> float | None:
        """Seconds an image, whatever the batches were like."""
        return self._all.value

    @property
    def expected(self) -> float | None:
        """Seconds for each of the images that wait."""
        return self._all.value if self._quick_seconds >= QUICK_SECONDS else self._full.value
