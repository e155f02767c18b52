"""The sorts of GCC's C++ library, which decide where equal values and NaN end up in Paddle.

Each rearranges a list of positions. `leads(a, b)` says whether position a belongs before b.
"""

from collections.abc import Callable
from typing import TypeAlias

Leads: TypeAlias = Callable[[int, int], bool]

_SHORT = 16
"""`std::sort` leaves a stretch no longer than this to insertion, which keeps equals in order."""


def _sift(heap: list[int], top: int, size: int, item: int, leads: Leads) -> None:
    """The hole at `top` sinks to a leaf, and `item` rises from there."""
    hole = top
    while (child := 2 * hole + 1) < size:
        if child + 1 < size and not leads(heap[child + 1], heap[child]):
            child += 1
        heap[hole], hole = heap[child], child
    while hole > top and leads(heap[parent := (hole - 1) // 2], item):
        heap[hole], hole = heap[parent], parent
    heap[hole] = item


def _select(order: list[int], count: int, leads: Leads) -> list[int]:
    """With the first `count` as a heap in front."""
    for top in reversed(range(count // 2)):
        _sift(order, top, count, order[top], leads)
    for at in range(count, len(order)):
        if leads(order[at], order[0]):
            item, order[at] = order[at], order[0]
            _sift(order, 0, count, item, leads)
    return order


def partial_sort(order: list[int], count: int, leads: Leads) -> list[int]:
    _select(order, count, leads)
    for last in reversed(range(1, count)):
        item, order[last] = order[last], order[0]
        _sift(order, 0, last, item, leads)
    return order


def _inserted(order: list[int], leads: Leads, guarded: int = _SHORT) -> list[int]:
    """The first `guarded` items are held against the very first before their neighbours."""
    for at, item in enumerate(order[1:], start=1):
        place = 0 if at < guarded and leads(item, order[0]) else at
        while place and leads(item, order[place - 1]):
            place -= 1
        order[place : at + 1] = [item, *order[place:at]]
    return order


def _partition(order: list[int], low: int, high: int, leads: Leads) -> int:
    """Around the median of three. Returns where the second part starts."""
    a, b, c = low + 1, (low + high) // 2, high - 1
    if not leads(order[a], order[b]):
        median = a if leads(order[a], order[c]) else c if leads(order[b], order[c]) else b
    else:
        median = b if leads(order[b], order[c]) else c if leads(order[a], order[c]) else a
    order[low], order[median] = order[median], order[low]
    pivot, left, right = order[low], low + 1, high - 1
    while True:
        while left < high and leads(order[left], pivot):
            left += 1
        while leads(pivot, order[right]):
            right -= 1
        if left >= right:
            return left
        order[left], order[right] = order[right], order[left]
        left, right = left + 1, right - 1


def _most_partitions(order: list[int]) -> int:
    return 2 * (len(order).bit_length() - 1)


def sort(order: list[int], leads: Leads) -> list[int]:
    stretches = [(0, len(order), _most_partitions(order))]
    while stretches:
        low, high, depth = stretches.pop()
        if high - low > _SHORT and depth:
            cut = _partition(order, low, high, leads)
            stretches += [(low, cut, depth - 1), (cut, high, depth - 1)]
        elif high - low > _SHORT:
            order[low:high] = partial_sort(order[low:high], high - low, leads)
    return _inserted(order, leads)


def nth_element(order: list[int], nth: int, leads: Leads) -> list[int]:
    low, high, depth = 0, len(order), _most_partitions(order)
    while high - low > 3 and depth:
        cut = _partition(order, low, high, leads)
        low, high, depth = (cut, high, depth - 1) if cut <= nth else (low, cut, depth - 1)
    if high - low > 3:
        order[low:high] = _select(order[low:high], nth + 1 - low, leads)
        order[low], order[nth] = order[nth], order[low]
    else:
        order[low:high] = _inserted(order[low:high], leads)
    return order
