"""A binary heap of int64 keys with the largest on top, in the first `size` places of an array."""

from tallyboost.formulas.primitives import Array, Int, compiled


@compiled
def push(heap: Array, size: Int, key: Int) -> None:
    while size > 0 and heap[(size - 1) >> 1] < key:
        heap[size], size = heap[(size - 1) >> 1], (size - 1) >> 1
    heap[size] = key


@compiled
def pop(heap: Array, size: Int) -> Int:
    top, key, hole = heap[0], heap[size - 1], 0
    while 2 * hole + 1 < size - 1:
        child = 2 * hole + 1
        child += 1 if heap[child + 1] > heap[child] else 0
        if heap[child] <= key:
            break
        heap[hole], hole = heap[child], child
    heap[hole] = key
    return top
