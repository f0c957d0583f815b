"""The steps that turn a round's scores into ranking gradients; see `formulas/pairs.py`."""

import functools
from abc import ABC, abstractmethod

import numpy as np

from tallyboost.backends.base import divide_up
from tallyboost.backends.cpu import pairs as cpu_pairs
from tallyboost.boosting import relevance, sorting
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.lineup import Lineup, numbered
from tallyboost.boosting.relevance import Doubles, Hits, ratio
from tallyboost.boosting.runner import Runner
from tallyboost.boosting.sums import Sums, Term
from tallyboost.formulas import pairs as formulas
from tallyboost.formulas.bundles import Round, Rows
from tallyboost.formulas.pairs import BLOCK, Blocks, Duel
from tallyboost.formulas.primitives import FLOAT_MAX, Array
from tallyboost.formulas.random_pairs import Draws, pull_at_random, write_drawn_pair
from tallyboost.params import NOT_SET, Params
from tallyboost.tables.info import Floats

TOP = 32  # rows that are paired with all others, unless set; also random pairs' biased positions
LEAST_SPAN = 256  # partners that a top row takes in one go
LEAST_BIAS = 1e-16
SIDES = "ti+", "tj-"
LEARNT = "learnt"
"""Keys what the ledger keeps of an objective's state, under its names in a model file."""


def count_pairs(params: Params) -> int:
    if params.lambdarank_num_pair_per_sample != NOT_SET:
        return params.lambdarank_num_pair_per_sample
    return TOP if params.lambdarank_pair_method == "topk" else 1


class Biases:
    """Unbiased LambdaMART's (Hu and others, 2019) two biases for each early position of a query.

    `learnt` holds them between rounds, in float32 as a model file does.
    """

    def __init__(
        self, params: Params, ledger: Ledger, lineup: Lineup, scales: Doubles, count: int
    ) -> None:
        backend, self._backend, self._count = ledger.backend, ledger.backend, count
        self._power = 1 / (1 + float(np.float32(params.lambdarank_bias_norm)))
        self.learnt: dict[str, Floats] = ledger.keep(LEARNT, dict)
        self.trust = backend.empty((2, count), np.float32)
        self.costs = backend.zeros((2 * count, len(scales)), np.float32)
        weight = backend.adopt((scales * lineup.is_counted).astype(np.float32))
        table = Rows(self.costs, self.costs, self.costs, weight, 0)
        terms = [Term(formulas.query_cost, 2 * count)]
        self._sums = Sums(terms, [table], backend, lineup.communicator) if count else None

    def send(self) -> None:
        biases = np.ones((2, self._count), np.float32)
        for side, own in zip(SIDES, biases, strict=True):
            known = self.learnt.get(side, own)[: self._count]
            own[: len(known)] = known
        trust = np.divide(1, biases, out=np.zeros_like(biases), where=biases >= LEAST_BIAS)
        self._backend.write(self.trust, trust)

    def update(self) -> None:
        assert self._sums is not None
        (costs,) = self._sums.compute()
        for side, own in zip(SIDES, (costs[::2], costs[1::2]), strict=True):
            if own[0] >= LEAST_BIAS:
                biases = [(max(cost, 0) / own[0]) ** self._power for cost in own]
                self.learnt[side] = np.minimum(biases, FLOAT_MAX).astype(np.float32)


class Lambdas(ABC):
    """Gains are scaled to differ by at most one in a query, and `_scales` undoes that."""

    def __init__(self, measure: str, params: Params, ledger: Ledger, lineup: Lineup) -> None:
        self._params, self._ledger, self._lineup = params, ledger, lineup
        backend = self._backend = ledger.backend
        self._sorter = sorter = sorting.Sorter(backend, lineup.sizes)
        self._runner = Runner(backend, lineup.communicator)
        longest = max(lineup.communicator.allgather(int(lineup.sizes.max(initial=0))))
        is_cut = params.lambdarank_pair_method == "topk"
        top = min(count_pairs(params), longest) if is_cut else longest

        traits = backend.zeros((7 if params.lambdarank_unbiased else 5, lineup.n_places), "f4")
        gain, self._scales, self._hits = lineup.label[0], np.ones(len(lineup.sizes)), None
        if measure == "map":
            self._hits = Hits(ledger, lineup, sorter)
            self._scales = ratio(1.0, self._hits.totals)
        elif measure == "ndcg":
            gain = relevance.gains(gain, params.ndcg_exp_gain)
            discounts = relevance.discounts(backend, longest)
            ideal = relevance.ideal_gains(lineup, sorter, gain, discounts[:top])
            spread = lineup.reduce(np.maximum, gain).astype(float) - lineup.reduce(np.minimum, gain)
            units = np.ldexp(1.0, np.frexp(spread)[1])
            gain = (gain / lineup.spread(units)).astype(np.float32)
            self._scales = ratio(units, abs(ideal))
            worths = discounts.astype(np.float32)[lineup.ranks()]
            for trait in (formulas.RIGHT, formulas.WRONG):
                backend.write(traits[trait], worths)
        self._gain = backend.adopt(gain)
        damps_gaps = params.lambdarank_score_normalization
        self._duel = Duel(sorter.order, traits, top, measure == "pairwise", damps_gaps)

        weights = lineup.query_weights()
        mean_weight = lineup.total(weights) / lineup.total(np.sign(weights))
        self._factors = weights / mean_weight * self._scales
        n_biases = (top if is_cut else min(top, TOP)) if params.lambdarank_unbiased else 0
        self._biases = Biases(params, ledger, lineup, self._scales * np.sign(weights), n_biases)
        self._slot_of = backend.empty(0 if is_cut else lineup.n_places, np.int32)
        self._plan()

    @abstractmethod
    def _plan(self) -> None: ...

    @abstractmethod
    def _pull(self, pairs: list[Array], round_: Round) -> None: ...

    def write(self, pairs: list[Array], round_: Round) -> None:
        each, duel, n_places = self._backend.each, self._duel, self._lineup.n_places
        scores = self._lineup.gather([page.margin for page in self._ledger.pages])
        self._sorter.sort(scores)
        known = self._gain, self._biases.trust, self._slot_of
        each(formulas.write_traits, 1, n_places, duel, scores, *known)
        if self._hits is not None:
            self._hits.count()
            each(formulas.write_map_worths, 1, n_places, duel, self._hits.values)
        self._pull(pairs, round_)

    def write_unbiased(self, pairs: list[Array], round_: Round) -> None:
        self._biases.send()
        self._runner.repeat(None, functools.partial(self.write, pairs, round_))
        self._biases.update()


class TopPairs(Lambdas):
    def _plan(self) -> None:
        """Spans depend on nothing but the query's size, since they fix the order of adding."""
        backend, lineup, top = self._backend, self._lineup, self._duel.top
        counts = -(-lineup.sizes // BLOCK)
        query, number = numbered(counts)
        start, size = lineup.starts[query], lineup.sizes[query]
        span = np.maximum(np.sqrt(size).astype(np.int64), max(top, LEAST_SPAN))
        is_top = number * BLOCK < top
        stop = start + np.minimum(size, np.where(is_top, span, top))
        own = np.stack([start + number * BLOCK, start, stop, query], axis=1)

        n_more = np.where(is_top, (size - 1) // span, 0)
        block, later = numbered(n_more)
        more = own[block]
        more[:, 1] += (later + 1) * span[block]
        more[:, 2] = np.minimum(more[:, 1] + span[block], (start + size)[block])
        ends = len(own) + n_more.cumsum()
        folds = np.stack([np.arange(len(own)), ends - n_more, ends], axis=1)[n_more > 0]
        self._folds = backend.adopt(folds.astype(np.int32))

        table = np.concatenate([own, more], dtype=np.int32)
        n_sums = 5 if self._params.lambdarank_unbiased else 3
        self._blocks = Blocks(
            backend.adopt(table),
            backend.adopt((counts.cumsum() - counts) * BLOCK),
            backend.zeros((n_sums, len(table) * BLOCK), np.float32),
        )
        self._damped = backend.adopt(self._factors.copy())
        self._undamped = backend.adopt(self._scales), backend.adopt(self._factors)

    def _pull(self, pairs: list[Array], round_: Round) -> None:
        backend, duel, blocks = self._backend, self._duel, self._blocks
        if sorting.has_own_loops(backend):
            lanes = backend.scratch("lanes", (backend.n_threads, 2 * cpu_pairs.LANES), np.float32)
            n_tasks = min(divide_up(len(blocks.table), cpu_pairs.RUN), 16 * backend.n_threads)
            backend.launch(cpu_pairs.pull_blocks, n_tasks, n_tasks, duel, blocks, lanes)
        else:
            backend.each(formulas.pull_row, 1, blocks.sums.shape[1], duel, blocks)
        folds, factors = self._folds, self._damped
        backend.each(formulas.fold_spans, len(blocks.sums), len(folds) * BLOCK, folds, blocks.sums)
        if self._params.lambdarank_normalization:
            backend.each(
                formulas.write_damping, 1, len(factors), duel, blocks, *self._undamped, factors
            )
        self._lineup.deliver(
            pairs, formulas.write_top_pair, duel.order, blocks, factors, self._biases.costs
        )


class RandomPairs(Lambdas):
    def _plan(self) -> None:
        backend, lineup, params = self._backend, self._lineup, self._params
        places, n_pairs = relevance.by_label(lineup, self._sorter), count_pairs(params)
        label = lineup.label[0, places]
        is_first = np.ones(len(label), bool)
        is_first[1:] = label[1:] != label[:-1]
        is_first[lineup.starts] = True
        edges = np.append(np.flatnonzero(is_first), len(label))
        peers = np.repeat([edges[:-1], edges[1:]], np.diff(edges), axis=1)
        # A pull is below 2^12: 100 from the gap times 23 from MAP. Small biases make it larger.
        room = 2.0 ** (62 - (20 if params.lambdarank_unbiased else 12))
        self._draws = Draws(
            by_label=backend.adopt(places.astype(np.int32)),
            peers=backend.adopt(np.ascontiguousarray(peers, np.int32)),
            slot_of=self._slot_of,
            first_rows=backend.adopt(lineup.first_rows),
            steps=backend.adopt(np.ldexp(0.5, np.frexp(room / n_pairs / lineup.sizes)[1])),
            sums=backend.zeros((4 if params.lambdarank_unbiased else 2) * len(label), np.int64),
            own_sums=backend.zeros((2, len(label)), np.int64),
            n_pairs=n_pairs,
        )
        self._shares = backend.adopt(
            self._factors / (n_pairs if params.lambdarank_normalization else 1)
        )

    def _pull(self, pairs: list[Array], round_: Round) -> None:
        backend, duel, draws, lineup = self._backend, self._duel, self._draws, self._lineup
        if sorting.has_own_loops(backend):
            n_tasks = divide_up(lineup.n_places, cpu_pairs.TILE)
            backend.launch(cpu_pairs.pull_tile, n_tasks, duel, draws, round_)
        else:
            backend.each(pull_at_random, 1, lineup.n_places, duel, draws, round_, False)
        lineup.deliver(pairs, write_drawn_pair, duel.order, draws, self._shares, self._biases.costs)
