"""From the clusters of a launch to its groups, and to a plan."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from dualk.dispatch.plans import Null, Operand, Plan, Scalar
from dualk.fusion.clusters import MOST_BUFFERS, Cluster, Clustering, is_aligned
from dualk.fusion.encoding import WORD, Encoder, Rows
from dualk.fusion.interpreters import FEWEST_THREADS, Config, Interpreter
from dualk.fusion.pages import Listing, paginated
from dualk.fusion.programs import as_program
from dualk.fusion.records import FIRST_ACTION
from dualk.runtime.device import Device, KernelTooLarge
from dualk.runtime.memory import Buffer, DevicePointer

_BYTE = np.dtype(np.uint8)
_BYTES_FOR_A_LOAD = 4
_GROUPS_FOR_A_UNIT = 1.9
_GROUPS_FOR_A_CORE = 4
"""What a launch is cut into. A GPU's stay under two for each unit, to run all at once."""
_SMALLEST_TILE = 2_000
_LARGEST_TILE = 24_000
"""In work. What a tile writes must still be in the cache when it reads that again."""
_SHARE_OF_A_STATEMENT = 4_000
"""A tile of a long chain is larger, so that each statement still keeps its threads busy."""
_LEEWAY = 1.5
"""What is within this factor of the size that is wanted is neither cut nor packed."""
_ROUND_ROWS = 16
"""A tile of many rows has a multiple of this, so that no two write to one cache line."""
_THREADS_OF_A_UNIT = 1024
_FEWEST_IN_A_CROWD = 256
"""The threads of a group, if there are too many groups to run at once."""
_WORK_FOR_A_THREAD = 12
_WORK_FOR_A_STATEMENT = 200
"""So that small statements get threads to run side by side."""


class Buffers(NamedTuple):
    """The one operand of a fused plan."""

    bases: tuple[DevicePointer, ...]


class Task(NamedTuple):
    """Statements that one group runs in order; or many groups, each for a tile of rows."""

    members: Sequence[int]
    work: int
    time: float
    """That of one group, apart from the least that its `rounds` take."""
    rounds: int
    buffers: frozenset[Buffer]
    tile_rows: int = 0
    tiles: int = 1


class Launches:
    """The groups for some clusters that do not depend on each other."""

    def __init__(self, clustering: Clustering, clusters: Sequence[Cluster], device: Device):
        self._statements, self._costs = clustering.statements, clustering.costs
        self._round_of, self._device = clustering.round_of, device
        self._work = sum(cluster.work for cluster in clusters)
        groups = _GROUPS_FOR_A_CORE if device.kind == "cpu" else _GROUPS_FOR_A_UNIT
        self._groups = groups * self._costs.units
        self._share = max(self._work / self._groups, _SMALLEST_TILE)
        self._tasks = [*self._packed([*map(self._task, clusters)])]

    @property
    def time(self) -> float:
        """About how many µs the groups take, once they are launched."""
        costs, tasks = self._costs, self._tasks
        busy = sum(task.time * task.tiles for task in tasks) / costs.units
        return max(busy, *(task.time + task.rounds * costs.round for task in tasks))

    def plan(self, interpreter: Interpreter, config: Config) -> tuple[Plan, Buffers]:
        """A loaded plan, whose arguments are `buffers` and `turns`."""
        most_threads = interpreter.most_threads(self._device)
        while True:
            try:
                return self._plan(interpreter, config, most_threads)
            except KernelTooLarge as error:
                can_shrink = FEWEST_THREADS <= error.value < most_threads
                if error.limit != "max_threads" or not can_shrink:
                    raise
                most_threads = error.value

    def _plan(
        self, interpreter: Interpreter, config: Config, most_threads: int
    ) -> tuple[Plan, Buffers]:
        plan, bases = Plan(self._device), list[DevicePointer]()
        kernel = interpreter.kernel_for(config, self._device)
        kinds = {action: FIRST_ACTION + 2 * number for number, action in enumerate(config.actions)}
        for tasks, buffers in _by_buffers(self._tasks):
            threads = _threads(tasks, self._costs.units, most_threads)
            encoder = Encoder(kinds, buffers, threads, interpreter.shuffles(self._device))
            # The longest start first, so that the others fill in around them.
            tasks.sort(key=lambda task: -task.time)
            pages, starts = paginated(
                [each for task in tasks for each in self._listings(task, encoder)]
            )
            pointers: list[Any] = [
                Operand("buffers", _BYTE, len(bases) + number) for number in range(len(buffers))
            ]
            if not interpreter.takes_addresses:
                pointers += [Null(_BYTE)] * (MOST_BUFFERS - len(buffers))
            bases += [DevicePointer(buffer, buffer.address) for buffer in buffers]
            counts = np.int32(pages.shape[1]), np.int32(threads), Scalar("turns", np.dtype("i4"))
            tables = plan.records(starts, np.int32), plan.table(pages)
            plan.launch(kernel, len(starts.page), threads, *tables, *counts, *pointers)
        plan.variant = "fused"
        plan.work = int(self.time * self._costs.rate * self._costs.units * _BYTES_FOR_A_LOAD)
        plan.load()
        return plan, Buffers(tuple(bases))

    def _task(self, cluster: Cluster) -> Task:
        members = cluster.members
        whole = Task(members, cluster.work, cluster.time, cluster.depth, cluster.buffers)
        tile_work = min(self._share, max(_LARGEST_TILE, _SHARE_OF_A_STATEMENT * len(members)))
        if cluster.rows is None or cluster.work < _LEEWAY * tile_work:
            return whole
        if not is_aligned([self._statements[each] for each in members]):
            return whole
        rows = math.ceil(cluster.rows * tile_work / cluster.work)
        if rows > _ROUND_ROWS:
            rows += -rows % _ROUND_ROWS
        work = cluster.work * min(rows / cluster.rows, 1)
        time = len(members) * self._costs.statement + work / self._costs.rate
        return whole._replace(time=time, tile_rows=rows, tiles=-(-cluster.rows // rows))

    def _packed(self, tasks: list[Task]) -> Iterator[Task]:
        """Short tasks share a group. Like ones go together, since they share records too."""
        share = sum(task.time * task.tiles for task in tasks) / self._groups
        allowed = min(share, _LEEWAY * _LARGEST_TILE / self._costs.rate)
        pack = empty = Task([], 0, 0, 0, frozenset())
        members: list[int] = []
        for task in sorted(tasks, key=lambda task: (task.work, len(task.members))):
            if task.tiles > 1 or _LEEWAY * task.time > allowed:
                yield task
                continue
            if pack.time >= allowed or len(pack.buffers | task.buffers) > MOST_BUFFERS:
                yield pack
                pack, members = empty, []
            members += task.members
            totals = pack.work + task.work, pack.time + task.time, max(pack.rounds, task.rounds)
            pack = Task(members, *totals, pack.buffers | task.buffers)
        if members:
            yield pack

    def _listings(self, task: Task, encoder: Encoder) -> Iterator[Listing]:
        round_of = self._round_of.__getitem__
        rounds = [
            [as_program(self._statements[position]) for position in positions]
            for _, positions in groupby(sorted(sorted(task.members), key=round_of), round_of)
        ]

        def listing(tile: int) -> Listing:
            pitch = task.tile_rows
            rows = Rows(tile * pitch, pitch, pitch) if pitch else Rows()
            records = [each for statements in rounds for each in encoder.records(statements, rows)]
            words = np.frombuffer(b"".join(records), np.int32)[None]
            return Listing(words, [len(record) // WORD for record in records])

        if task.tiles > 2:
            # All but the last tile differ only in their addresses, which grow evenly.
            first, second = listing(0), listing(1)
            steps = second.words.view(np.int64) - first.words.view(np.int64)
            yield Listing(
                np.vstack([first.words, steps.view(np.int32)]), first.sizes, task.tiles - 1
            )
            yield listing(task.tiles - 1)
        else:
            yield from map(listing, range(task.tiles))


def _by_buffers(tasks: Sequence[Task]) -> Iterator[tuple[list[Task], list[Buffer]]]:
    """The tasks of each launch, and the buffers that it reaches."""
    together: list[Task] = []
    buffers: frozenset[Buffer] = frozenset()
    for task in tasks:
        if len(buffers | task.buffers) > MOST_BUFFERS:
            yield together, sorted(buffers, key=lambda buffer: buffer.address)
            together, buffers = [], frozenset()
        together.append(task)
        buffers |= task.buffers
    yield together, sorted(buffers, key=lambda buffer: buffer.address)


def _threads(tasks: Sequence[Task], units: int, most: int) -> int:
    """As many for each group as the longest can use, while all the groups run at once."""
    groups = sum(task.tiles for task in tasks)
    room = max(_THREADS_OF_A_UNIT // -(-groups // units), _FEWEST_IN_A_CROWD)
    useful = max(
        task.work // task.tiles + _WORK_FOR_A_STATEMENT * len(task.members) for task in tasks
    )
    threads = min(max(min(useful // _WORK_FOR_A_THREAD, room), FEWEST_THREADS), most)
    return 1 << (int(threads).bit_length() - 1)
