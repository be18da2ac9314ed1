"""Finds the case ids that a pattern matches, without trying each pattern on each id."""

import fnmatch
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

_WILDCARD = re.compile(r"[*?]|\[.*\]")


class Index:
    """A pattern is a shell's, in any letter case. It also covers what follows it after a slash."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = sorted(ids, key=str.lower)
        self.keys = [id.lower() for id in self.ids]
        self.text = "\n".join(self.keys)
        self.starts = list(accumulate((len(key) + 1 for key in self.keys), initial=0))
        self.sample = "\n".join(self.keys[::97])

    def matching(self, pattern: str) -> list[str]:
        pattern = pattern.strip().lower()
        matches = re.compile(fnmatch.translate(pattern + "/*")).match
        return [self.ids[at] for at in self._candidates(pattern) if matches(self.keys[at] + "/")]

    def _candidates(self, pattern: str) -> Iterator[int]:
        """The ids that begin as the pattern does and hold its rarest fixed part."""
        prefix, *others = _WILDCARD.split(pattern)
        first, end = (bisect_left(self.keys, prefix + after) for after in ("", "\U0010ffff"))
        if not any(others) or end - first < 100:
            yield from range(first, end)
            return
        rarest = min(filter(None, others), key=self.sample.count)
        while (found := self.text.find(rarest, self.starts[first], self.starts[end])) >= 0:
            first = bisect_right(self.starts, found)
            yield first - 1
