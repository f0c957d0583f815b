"""The named bundles of arrays that kernels take.

A *bin* is a range of one feature's values and a *code* is a value's bin number; the code after a
feature's last bin means missing. A histogram has one *cell* for each code of each feature, which
holds two int64 sums: gradient and hessian. A *slot* of the pool holds one node's histogram.
"""

from typing import NamedTuple

from tallyboost.formulas.primitives import Array


class Batch(NamedTuple):
    """Raw rows: dense, by row or by column, or else compressed sparse rows."""

    values: Array  # float32, flat
    n_rows: int
    row_step: int
    column_step: int
    missing: float  # stands for NaN
    start: int  # where the first row belongs in the page or result being filled
    starts: Array  # int64 [row + 1]; empty if dense
    indices: Array  # int32, ascending within a row
    absent: Array  # float32 [column]: what a sparse row holds where it stores nothing


class Bins(NamedTuple):
    offsets: Array  # int32 [feature + 1]: each feature's first cell
    cuts: Array  # float32 [cell]: a bin holds the values below its cut; see `lowest_in` too
    is_categorical: Array  # uint8 [feature]; such a feature has a bin for each category


class Page(NamedTuple):
    """The codes of a run of rows. *Narrow* features fit a byte and are stored twice.

    A histogram wants all the codes of a few scattered rows, so `planes` keeps up to 32 of a row's
    codes in one memory sector. Routing wants one code of every row, which `columns` streams.
    *Wide* features have more codes, and *sparse* ones are stored only where they are present.
    """

    planes: Array  # uint8 [plane, row, 8 | 16 | 32]
    columns: Array  # uint8 [narrow feature, row]
    wide: Array  # int32 [row, wide feature]
    place: Array  # int32 [feature]: index in `columns`, or ~index in `wide` followed by `spans`
    features: Array  # int32: the narrow features in order of place, then the wide, then the sparse
    starts: Array  # int64 [row + 1] into `cells`; empty without sparse features
    cells: Array  # int32: the histogram cell of each stored value, ascending within a row
    spans: Array  # int32 [sparse feature, 2]: its first cell and its number of bins
    holders: Array  # int32: the rows that store each sparse feature, ascending; for CPU routing
    held: Array  # uint8: each holder's code, or 255 for any from there up
    holder_starts: Array  # int64 [sparse feature + 1]; empty on a page binned for a GPU


class Coded(NamedTuple):
    """A page standing in for raw values: each is the lowest of its bin."""

    page: Page
    bins: Bins


class Rows(NamedTuple):
    """What objectives and metrics read about a page's rows."""

    margin: Array  # float32 [target, row]
    prediction: Array  # float32 [target, row]: margins through the link, for the next step only
    label: Array  # float32 [label column, row]
    weight: Array  # float32 [row]; empty if unweighted
    first_row: int  # global index, which keys the random numbers


class Work(NamedTuple):
    """A page's state while a round's trees grow. A row whose pair is zero adds to nothing."""

    gradient: Array  # float32 [target, 2 * row]: gradient, then hessian
    node_of: Array  # uint8, int16 or int32 [tree, row]
    kept: Array  # uint8 [row]: one if it is in the sample; empty if all are


class Round(NamedTuple):
    """What changes between rounds lives in arrays, so that a recorded round can be replayed."""

    number: Array  # int64 [1]
    fault: Array  # int64 [1]: 1 + the first round with a gradient that was not finite, or 0
    rate: Array  # float32 [1]
    exponents: Array  # int64 [target, 2, 256]: rows counted by float32 exponent
    scale: Array  # float32 [target, 2]: the powers of two that make pairs integers
    seed: int
    subsample: float


class Rules(NamedTuple):
    l1: float
    l2: float
    min_hessian: float
    min_gain: float
    max_weight: float
    bounded: bool  # whether any weight can be clipped
    monotone: Array  # int32 [feature]; empty if no feature is constrained
    categorical: Array  # int32 [n, 2]: a feature, and where its sort keys begin if it has any
    max_to_one_hot: int  # features with this many categories or more are partitioned
    max_in_partition: int
    sparse: bool  # some rank has sparse features, so every row also adds to a slot's last cell
    width: int  # values in a leaf; see `vectors`


class ColumnSample(NamedTuple):
    by_tree: int  # how many features each of the three nested draws keeps
    by_level: int
    by_node: int
    weights: Array  # float32 [feature]
    groups: Array  # uint8 [group, feature]: the interaction constraints


IN_SET = -2


class Trees(NamedTuple):
    """The part of a round's nodes that the host reads. Arrays are [tree * capacity + node]."""

    gain: Array  # float32; zero if the node has no useful split
    slot: Array  # int32
    left: Array  # int32: the left child, whose sibling follows it; zero until the node is split
    feature: Array  # int32
    bin: Array  # int32: the last one that goes left, the one category that goes right, or IN_SET
    missing_left: Array  # int32
    weight: Array  # float32
    value: Array  # float32: weight times learning rate
    cover: Array  # float32: sum of hessians
    sets: Array  # int32 [word, node]: as bits, the codes that go right under IN_SET
    capacity: int


class Nodes(NamedTuple):
    """The part of a round's nodes that stays with the backend, indexed like `Trees`."""

    sums: Array  # int64 [node, 2]
    left_sums: Array  # int64 [node, 2], under the best split
    bounds: Array  # float32 [node, 2]: lowest and highest weight
    route: Array  # int32 [4 * node]: left child, feature, and a rule for `child_for`
    job: Array  # int32: 1 + the job that wants this node's rows in this pass, or 0
    depth: Array  # int32
    parent: Array  # int32; not set for a root
    key: Array  # uint64: a hash of the path from the root


TREE, PARENT, CHILD, SLOT = range(4)
"""The columns of a job. It splits PARENT into CHILD and CHILD + 1, builds the lighter one's
histogram in SLOT and derives the other's in the parent's slot. With SLOT -1 it only splits, with
PARENT -1 it only builds CHILD, and with TREE -1 it does nothing."""

MAX_JOBS = 1024


class Level(NamedTuple):
    """One pass over the rows. Its *items* are 2 * job for built nodes, 2 * job + 1 for derived."""

    jobs: Array  # int32 [job, 4]
    nodes: Array  # int32 [item]: the node to search, or -1
    best: Array  # int64 [item]: the highest `ranked` gain and feature so far
    candidates: Array  # int64 [item, feature, 3]: packed split and left sums of the feature's best
    draws: Array  # int64 [item, feature]: see `sampling.is_drawn`; no columns if the tree's will do
    tree_draws: Array  # int64 [tree, feature]; no columns if all are in play
    first_tree: int
    n_trees: int


class Growth(NamedTuple):
    """The state of a round that every pass shares."""

    bins: Bins
    pool: Array  # int64 [slot, 2 * (cell + 1)]
    trees: Trees
    nodes: Nodes
    rules: Rules
    round: Round


ALL_TARGETS = -1


class Walk(NamedTuple):
    """A saved forest laid out for prediction. A leaf is its own child on both sides."""

    nodes: Array  # int32 [4 * node]: left, right, 4 * feature + 2 * has_set + missing_left,
    # and the bits of the threshold or leaf value, or a place in `sets` or `vectors`
    sets: Array  # float32: a count, then that many categories that go right, ascending
    roots: Array  # int32 [tree]
    depths: Array  # int32 [tree]
    targets: Array  # int32 [tree]; ALL_TARGETS if its leaves are vectors
    vectors: Array  # float32 [leaf, target]
