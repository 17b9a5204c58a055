"""From the clusters of a launch to its groups, and to a plan."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.dispatch.plans import Null, Operand, Plan, Scalar
from dualk.expressions.program import Program
from dualk.fusion.clusters import MOST_BUFFERS, Cluster, Clustering, is_aligned
from dualk.fusion.pages import FIRST_ACTION, Encoder, page_table
from dualk.fusion.programs import as_program, sum_programs
from dualk.fusion.statements import Form, Statement
from dualk.runtime.device import Device, KernelTooLarge
from dualk.runtime.memory import Buffer, DevicePointer

_BYTE = np.dtype(np.uint8)
_BYTES_FOR_A_LOAD = 4
_LOCAL_MEMORY = 16 << 10
"""Enough for a page, and for a sum from each thread. OpenCL promises twice as much."""
_TILES_FOR_A_UNIT = 4
_SMALLEST_TILE = 2_000
_LARGEST_TILE = 64_000
"""In work. What a tile writes must still be in the cache when it reads that again."""
_ROUND_ROWS = 16
"""A tile of many rows has a multiple of this, so that no two write to one cache line."""
_THREADS_OF_A_UNIT = 1024
_FEWEST_THREADS = 32
_WORK_FOR_A_THREAD = 4
_STATEMENTS_AT_ONCE = 16
"""That a GPU's compute unit runs, in different groups."""


class Config(NamedTuple):
    """What an interpreter is compiled for: programs, and the dtypes of products."""

    actions: tuple[Program | np.dtype, ...]

    @classmethod
    def of(cls, statements: Iterable[Statement]) -> Config:
        """All that a float dtype's sums and products need, so that most recordings share one."""
        floats: set[np.dtype] = set()
        programs: set[Any] = set()
        for statement in statements:
            dtype = statement.outputs[0].dtype
            if isinstance(statement.action, Form) and dtype.kind == "f":
                floats.add(dtype)
            else:
                programs.add(as_program(statement).action)
        usual = [
            each for dtype in sorted(floats) for each in (dtype, *sum_programs(dtype).values())
        ]
        programs -= {each for each in usual if isinstance(each, Program)}
        return cls((*usual, *sorted(programs, key=repr)))


class Interpreter(NamedTuple):
    """A back end's kernel.

    Its arguments are the pages, their width, the group's threads and how often to run; and then,
    unless it takes whole addresses, MOST_BUFFERS pointers.
    """

    kernel_for: Callable[[Config, Any], Any]
    most_threads: Callable[[Any], int]
    takes_addresses: bool


_interpreters: dict[str, Callable[[], Interpreter]] = {}


def register_interpreter(backend: str, load: Callable[[], Interpreter]) -> None:
    """Let a back end's recordings fuse. `load` is called when they first do."""
    _interpreters[backend] = load


def interpreter_of(device: Device) -> Interpreter | None:
    if device.package is None or (device.kind != "cpu" and device.local_memory < _LOCAL_MEMORY):
        return None
    importlib.import_module(f"{device.package}.variants")
    return _interpreters[device.backend]()


class Buffers(NamedTuple):
    """The one operand of a fused plan."""

    bases: tuple[DevicePointer, ...]


class Task(NamedTuple):
    """Statements that one group runs in order; or many groups, each for a tile of rows."""

    members: Sequence[int]
    work: int
    time: float
    """That of one group."""
    buffers: frozenset[Buffer]
    tile_rows: int = 0
    tiles: int = 1


class Launches:
    """The groups for some clusters that do not depend on each other."""

    def __init__(self, clustering: Clustering, clusters: Sequence[Cluster], device: Device):
        self._statements, self._costs = clustering.statements, clustering.costs
        self._device = device
        self._work = sum(cluster.work for cluster in clusters)
        share = self._work / (self._costs.units * _TILES_FOR_A_UNIT)
        self._tile_work = min(max(share, _SMALLEST_TILE), _LARGEST_TILE)
        self._tasks = [*self._packed([*map(self._task, clusters)])]

    @property
    def time(self) -> float:
        """About how many µs the groups take, once they are launched."""
        costs, tasks = self._costs, self._tasks
        at_once = costs.units * (1 if self._device.kind == "cpu" else _STATEMENTS_AT_ONCE)
        statements = sum(len(task.members) * task.tiles for task in tasks)
        busy = costs.on_all_units(self._work) + statements * costs.statement / at_once
        return max(busy, *(task.time for task in tasks))

    def plan(self, interpreter: Interpreter, config: Config) -> tuple[Plan, Buffers]:
        """A loaded plan, whose arguments are `buffers` and `turns`."""
        most_threads = interpreter.most_threads(self._device)
        while True:
            try:
                return self._plan(interpreter, config, most_threads)
            except KernelTooLarge as error:
                if error.limit != "max_threads" or error.value >= most_threads:
                    raise
                most_threads = error.value

    def _plan(
        self, interpreter: Interpreter, config: Config, most_threads: int
    ) -> tuple[Plan, Buffers]:
        plan, bases = Plan(self._device), list[DevicePointer]()
        kernel = interpreter.kernel_for(config, self._device)
        codes = {action: FIRST_ACTION + number for number, action in enumerate(config.actions)}
        for tasks, buffers in _by_buffers(self._tasks):
            threads = _threads(tasks, self._costs.units, most_threads)
            encoder = Encoder(codes, buffers, threads)
            # The longest start first, so that the others fill in around them.
            tasks.sort(key=lambda task: -task.time)
            pages = page_table([self._words(task, encoder) for task in tasks])
            pointers: list[Any] = [
                Operand("buffers", _BYTE, len(bases) + number) for number in range(len(buffers))
            ]
            if not interpreter.takes_addresses:
                pointers += [Null(_BYTE)] * (MOST_BUFFERS - len(buffers))
            bases += [DevicePointer(buffer, buffer.address) for buffer in buffers]
            counts = np.int32(pages.shape[1]), np.int32(threads), Scalar("turns", np.dtype("i4"))
            groups = sum(task.tiles for task in tasks)
            plan.launch(kernel, groups, threads, plan.table(pages), *counts, *pointers)
        plan.variant = "fused"
        plan.work = int(self.time * self._costs.rate * self._costs.units * _BYTES_FOR_A_LOAD)
        plan.load()
        return plan, Buffers(tuple(bases))

    def _task(self, cluster: Cluster) -> Task:
        members = sorted(cluster.members)
        whole = Task(members, cluster.work, cluster.time, cluster.buffers)
        if cluster.rows is None or cluster.work < 2 * self._tile_work:
            return whole
        if not is_aligned([self._statements[each] for each in members]):
            return whole
        rows = max(round(cluster.rows * self._tile_work / cluster.work), 1)
        if rows > _ROUND_ROWS:
            rows += -rows % _ROUND_ROWS
        work = cluster.work * min(rows / cluster.rows, 1)
        time = max(len(members) * self._costs.statement, work / self._costs.rate)
        return whole._replace(time=time, tile_rows=rows, tiles=-(-cluster.rows // rows))

    def _packed(self, tasks: list[Task]) -> Iterator[Task]:
        """Short tasks share a group, as far as there are more than can run at once."""
        at_once = _TILES_FOR_A_UNIT * self._costs.units
        allowed = sum(task.time * task.tiles for task in tasks) / at_once
        if self._device.kind != "cpu":
            allowed = min(allowed, max(task.time for task in tasks))
        pack = Task([], 0, 0, frozenset())
        members: list[int] = []
        for task in tasks:
            if task.tiles > 1 or 2 * task.time > allowed:
                yield task
                continue
            buffers = pack.buffers | task.buffers
            if pack.time + task.time > allowed or len(buffers) > MOST_BUFFERS:
                yield pack
                pack, members, buffers = Task([], 0, 0, frozenset()), [], task.buffers
            members += task.members
            pack = Task(members, pack.work + task.work, pack.time + task.time, buffers)
        if members:
            yield pack

    def _words(self, task: Task, encoder: Encoder) -> tuple[np.ndarray, list[int]]:
        """A row of words for each of its groups, and the sizes of a row's records."""
        statements = [as_program(self._statements[each]) for each in task.members]

        def records(tile: int) -> list[bytes]:
            first, rows = tile * task.tile_rows, task.tile_rows or 1 << 62
            return [encoder.record(s, first, min(first + rows, s.shape[0])) for s in statements]

        def pairs(records: list[bytes]) -> np.ndarray:
            return np.frombuffer(b"".join(records), np.int64)

        first = records(0)
        words = pairs(first)[None]
        if task.tiles > 1:
            # Whole tiles differ only in their addresses, which grow evenly.
            words = words + np.arange(task.tiles)[:, None] * (pairs(records(1)) - words)
            words[-1] = pairs(records(task.tiles - 1))
        return words.view(np.int32), [len(record) // np.int32().itemsize for record in first]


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
    """As many for each group as its longest statement can use, while all groups run at once."""
    work = sum(task.work for task in tasks)
    heaviest = max(task.work / task.tiles for task in tasks)
    useful = max(task.work / task.tiles / _WORK_FOR_A_THREAD for task in tasks)
    # Light groups soon make room, so they count by their work.
    room = _THREADS_OF_A_UNIT * units * heaviest / work
    if heaviest >= _LARGEST_TILE / 2:
        room = max(room, _THREADS_OF_A_UNIT // _TILES_FOR_A_UNIT)
    threads = min(max(int(min(useful, room)), _FEWEST_THREADS), most)
    return 1 << (threads.bit_length() - 1)
