"""A body as the change from an earlier one. Each request repeats its conversation, so most of it is known already."""

from dataclasses import dataclass, field

from .compression import zstd
from .errors import StoreError

# Smaller ones stay as they are: they would gain little, and other tools can read them.
_SMALLEST_PACKED = 64
_LONGEST_CHAIN = 128
_CONTEXT = 2**14
_LONGEST_ADDITION = 1500
_QUICK, _USUAL = zstd.ZstdCompressor(-20), zstd.ZstdCompressor(1)


def _shared_length(a: bytes, b: bytes, limit: int, *, at_end: bool) -> int:
    """By halving, since comparing slices is far quicker than a loop over bytes."""
    is_short = a[-256:] != b[-256:] if at_end else a[:256] != b[:256]
    low, high = 0, 0 if is_short and limit > _CONTEXT else limit
    while low < high:
        middle = (low + high + 1) // 2
        if a[-middle : len(a) - low] == b[-middle : len(b) - low] if at_end else a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _context(base: bytes, head: int) -> tuple[zstd.ZstdDict, int] | None:
    """The part of the base around the change, which new text is likeliest to resemble."""
    start = max(0, head - _CONTEXT * 3 // 4)
    return zstd.ZstdDict(base[start : start + _CONTEXT], is_raw=True).as_prefix if len(base) - start >= 8 else None


@dataclass(eq=False, slots=True)
class Recent:
    """The one body of a chain that is kept unpacked, so that reading in order costs one step each."""

    last: tuple["Packed | None", bytes] = (None, b"")


@dataclass(eq=False, slots=True)
class Packed:
    """The first `head` bytes of its base, then `data`, then the base's last `tail` bytes."""

    data: bytes
    is_compressed: bool = False
    base: "Packed | None" = None
    head: int = 0
    tail: int = 0
    recent: Recent = field(default_factory=Recent)

    def unpacked(self) -> bytes:
        known, body = self.recent.last
        chain, link = [], self
        while link is not None and link is not known:
            chain.append(link)
            link = link.base
        body = body if link else b""
        for link in reversed(chain):
            body = body[: link.head] + link._middle(body) + body[len(body) - link.tail :]
        self.recent.last = self, body
        return body

    def _middle(self, base: bytes) -> bytes:
        try:
            return zstd.decompress(self.data, zstd_dict=_context(base, self.head)) if self.is_compressed else self.data
        except zstd.ZstdError as error:
            raise StoreError(f"A stored body is corrupt ({error}). Restore the store from a backup.") from error


def pack(body: bytes, base: bytes, depth: int) -> tuple[bool, int, int, bool, bytes]:
    """Whether it builds on the base, and its head, tail, whether it is compressed, and its data."""
    if len(body) < _SMALLEST_PACKED:
        return False, 0, 0, False, body
    base = base if depth < _LONGEST_CHAIN else b""
    head = _shared_length(body, base, min(len(body), len(base)), at_end=False)
    tail = _shared_length(body, base, min(len(body), len(base)) - head, at_end=True)
    middle = body[head : len(body) - tail]
    if len(middle) < _SMALLEST_PACKED:
        return bool(base), head, tail, False, middle
    if base and head + tail < len(middle) // 8 and len(middle) > _LONGEST_ADDITION:
        # Mostly new, so the base would help little, and making a compressor for it costs more than the rest.
        compressor = _QUICK if len(middle) > _CONTEXT else _USUAL
        return True, head, tail, True, compressor.compress(middle, compressor.FLUSH_FRAME)
    return bool(base), head, tail, True, zstd.compress(middle, 3, zstd_dict=_context(base, head))
