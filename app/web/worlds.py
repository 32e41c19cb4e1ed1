"""Keeps each family's knowledge between requests, and gives a sample while a large family is yet to be learned."""

import gc
import threading
from itertools import accumulate

from ...emulator.emulation import Knowledge
from ...emulator.library import Library
from ...policies.catalog import Catalog
from ...recordings.store.store import SessionSize, Store
from ..views.world import knowledge_of, wanted_reads

# So many calls are learned in a fraction of a second.
SAMPLED_CALLS = 500
_Learned = dict[str, tuple[list[SessionSize], Knowledge]]


class Worlds:
    """What is known of each family. A family is learned again only when its real sessions have changed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._library = Library(catalog)
        self._learning = threading.Lock()
        self._known: _Learned = {}
        self._samples: _Learned = {}

    def whole(self, store: Store, family: str) -> Knowledge:
        """Return what all of a family's real calls show. For thousands of sessions, that can take a minute."""
        sizes = store.real_session_sizes(family)
        if known := _unchanged(self._known, family, sizes):
            return known
        if _sample_length(sizes) == len(sizes):
            return self._learn(family, sizes)
        with self._learning:  # two requests would each learn the same, at half the speed
            sizes = store.real_session_sizes(family)
            return _unchanged(self._known, family, sizes) or self._learn_large(family, sizes)

    def sample(self, store: Store, family: str) -> Knowledge | None:
        """Return what a family's latest sessions show, or None if that is nothing or the whole is as quick to get."""
        sizes = store.real_session_sizes(family)
        if _unchanged(self._known, family, sizes) or (latest := _sample_length(sizes)) == len(sizes):
            return None
        if not (sample := _unchanged(self._samples, family, sizes)):
            sample = self._library.learn(self._library.archive.traces(family, latest=latest))
            self._samples[family] = sizes, sample
        return sample if sample.baseline.traces else None

    def _learn(self, family: str, sizes: list[SessionSize]) -> Knowledge:
        knowledge = knowledge_of(self._library, family)
        wanted_reads(knowledge, self._catalog)  # or each request that waited would plan them
        self._known[family] = sizes, knowledge
        self._samples.pop(family, None)
        self._library.knowledge.cache_clear()  # or a growing family's earlier worlds would stay in memory
        return knowledge

    def _learn_large(self, family: str, sizes: list[SessionSize]) -> Knowledge:
        """Learn, and keep the result from the garbage collector, which would stop every page for seconds to scan it."""
        gc.unfreeze()
        knowledge = self._learn(family, sizes)
        gc.collect()
        gc.freeze()
        return knowledge


def _unchanged(learned: _Learned, family: str, sizes: list[SessionSize]) -> Knowledge | None:
    """Return what was learned of a family, unless its sessions have changed since."""
    learned_from, knowledge = learned.get(family, (None, None))
    return knowledge if learned_from == sizes else None


def _sample_length(sizes: list[SessionSize]) -> int:
    """Return how many of the latest sessions fit in a sample. The last one always does."""
    fitting = sum(total <= SAMPLED_CALLS for total in accumulate(each.calls for each in reversed(sizes)))
    return min(len(sizes), max(fitting, 1))
