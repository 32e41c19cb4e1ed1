"""Quick search for known texts in a large body."""

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind


def searcher_for(texts: list[bytes]) -> BytesAhoCorasick:
    """Return a searcher for these texts. Of two that start at the same place, it finds the longer."""
    return BytesAhoCorasick(texts, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA)
