"""Arithmetic on ranges with step 1."""

from collections.abc import Iterator


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def hull(first: range | None, second: range) -> range:
    return range(min(first.start, second.start), max(first.stop, second.stop)) if first else second


def shifted(items: range, by: int) -> range:
    return range(items.start + by, items.stop + by)


def as_slice(items: range) -> slice:
    return slice(items.start, items.stop, items.step)


def chunks(items: range, size: int) -> Iterator[range]:
    return (items[start : start + size] for start in range(0, len(items), size))


def shares(items: range, count: int) -> list[range]:
    """`count` parts, as equal as can be."""
    return [items[len(items) * part // count : len(items) * (part + 1) // count] for part in range(count)]


def covering(items: range, size: int) -> range:
    """The numbers of the chunks of this size that the items lie in."""
    return range(items.start // size, -(-items.stop // size))
