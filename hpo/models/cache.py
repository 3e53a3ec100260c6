"""The cache through which trials share intermediate arrays."""

import json
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import Any, Protocol

from hpo.data.dataset import Arrays
from hpo.errors import HpoError

CacheKey = dict[str, Any]  # must be serializable as JSON
ArrayBuilder = Callable[[], Arrays]


class Cache(Protocol):
    """Stores arrays that can be recomputed. They are read-only, and may be evicted at any time."""

    def get_or_build(self, key: CacheKey, build: ArrayBuilder) -> Arrays:
        """Return the arrays of `key`. On a miss, call `build` or wait for a build in progress."""

    def find(
        self, key: CacheKey, build: ArrayBuilder | None = None, timeout: float = 0
    ) -> Arrays | None:
        """Return the arrays of `key`, or None if they are not available.

        On a miss, call `build` if it is given. Wait at most `timeout` seconds for a build that
        another process has in progress.
        """


class MemoryCache:
    """A thread-safe cache that never evicts."""

    def __init__(self) -> None:
        self._entries: dict[str, Arrays] = {}
        self._build_lock = RLock()  # one entry may be built from another

    def get_or_build(self, key: CacheKey, build: ArrayBuilder) -> Arrays:
        name = json.dumps(key, sort_keys=True)
        with self._build_lock:
            if name not in self._entries:
                self._entries[name] = build()
        return self._entries[name]

    def find(
        self, key: CacheKey, build: ArrayBuilder | None = None, timeout: float = 0
    ) -> Arrays | None:
        if build:
            return self.get_or_build(key, build)
        return self._entries.get(json.dumps(key, sort_keys=True))


class OverlayCache(MemoryCache):
    """A `MemoryCache` that builds only what `source` lacks. It never writes to `source`."""

    def __init__(self, source: Cache) -> None:
        super().__init__()
        self._source = source

    def get_or_build(self, key: CacheKey, build: ArrayBuilder) -> Arrays:
        def read_or_build() -> Arrays:
            with suppress(HpoError):  # an unreadable source is a miss
                if arrays := self._source.find(key):
                    return arrays
            return build()

        return super().get_or_build(key, read_or_build)


class ScopedCache:
    """A namespace within `cache`: the entries of `scope` are added to every key."""

    def __init__(self, cache: Cache, scope: CacheKey) -> None:
        self._cache = cache
        self._scope = scope

    def get_or_build(self, key: CacheKey, build: ArrayBuilder) -> Arrays:
        return self._cache.get_or_build(key | self._scope, build)

    def find(
        self, key: CacheKey, build: ArrayBuilder | None = None, timeout: float = 0
    ) -> Arrays | None:
        return self._cache.find(key | self._scope, build, timeout)
