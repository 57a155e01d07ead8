"""How accurately a float32 scatter adds, on every device and whatever the size of its table.

At most `LONGEST_FLOAT32_RUN` entries are added to one element in float32, about as many as a BLAS matmul adds in one
accumulator. An element that gets more is called crowded, and is summed in float64. Three mechanisms keep this bound,
each where it is the cheapest:

- A table of short or few rows is float64 as a whole (`has_wide_table`), since counting would cost more than it saves.
  That is a rewrite of terms, `wide_table` in `graph/simplify.py`.
- Otherwise a CPU counts the entries of each row (`may_crowd`), and only crowded rows pay. See
  `cpu/parallel/scatters.py`.
- A GPU sorts the entries and sums those of each row in still shorter chunks. See `cuda/schedule/scatters.py`.

One kind of scatter is exempt from counting: one that is marked `Scatter.is_spread`. The compiler makes it for the image
gradient of a convolution that feeds a max pool (`graph/pooled_gradients.py`). An element gets at most one entry from
each filter, and those are all added in float32, even if there are more than `LONGEST_FLOAT32_RUN` filters.

An update in place also sums a row's entries before it adds them to the variable (`sums_before_update`). One by one,
each would be rounded to the variable's last digit, and small steps would be lost.
"""

from __future__ import annotations

from .ir.index import Size, bounds

LONGEST_FLOAT32_RUN = 512
LARGEST_WIDE_TABLE = 2**16  # elements; it then stays in the second-level cache
LONGEST_WIDE_ROW = 16  # elements; a shorter row is added about as fast as it is counted
# Widening costs a pass over the table, so it needs enough entries: more than FEW_ENTRIES, and four a row, for a table
# of up to FEW_ROWS, and otherwise more than MANY_ENTRIES. These are not tuned.
FEW_ROWS, FEW_ENTRIES, MANY_ENTRIES = 256, 64, 2**12
MOST_DIRECT_UPDATES = 8  # entries; so few roundings do not justify the extra nests that sum first (not tuned)


def has_wide_table(rows: Size, row_size: Size, entries: Size, is_vector: bool) -> bool:
    """Whether a scatter of `entries` into a table of `rows` adds everything in float64."""
    most_rows, width, most_entries = (bounds(size)[1] for size in (rows, row_size, entries))
    is_small = most_rows * width <= LARGEST_WIDE_TABLE
    if is_small and most_rows <= FEW_ROWS and most_entries > max(4 * most_rows, FEW_ENTRIES):
        return True
    return (is_vector or (is_small and width <= LONGEST_WIDE_ROW)) and most_entries > MANY_ENTRIES


def may_crowd(colliding: Size) -> bool:
    """Whether an element may be crowded, if up to `colliding` entries can land on it."""
    return bounds(colliding)[1] > LONGEST_FLOAT32_RUN


def sums_before_update(colliding: Size) -> bool:
    """Whether an update in place sums first, if up to `colliding` entries can land on one element."""
    return bounds(colliding)[1] > MOST_DIRECT_UPDATES
