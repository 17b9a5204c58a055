"""A copy whose rows are picked on the device, on OpenCL."""

from dualk.dispatch.plans import Plan, Variant
from dualk.ops.elementwise.planning.config import Axis
from dualk.ops.elementwise.planning.rows import DEPTH, THREADS, RowChunk, RowConfig, plan_rows
from dualk.ops.elementwise.problem import RowProblem
from dualk.ops.rules import for_cpus
from dualk.runtime.device import Device
from kernels_cl.compiler import Kernel


def _kernel(config: RowConfig) -> Kernel:
    return Kernel.of(
        "elementwise/rows.cl",
        "rows",
        RowChunk,
        Axis,
        DST=config.dst,
        SRC=config.src,
        VALUE=config.value,
        IS_BOOL=config.value.kind == "b",
        HAS_DST_INDEX=config.dst_index is not None,
        HAS_SRC_INDEX=config.src_index is not None,
        DST_INDEX="long" if config.dst_index is None else config.dst_index,
        SRC_INDEX="long" if config.src_index is None else config.src_index,
        INC=config.inc,
        DEPTH=DEPTH,
    )


def _plan_for_gpus(problem: RowProblem, device: Device) -> Plan:
    return plan_rows(problem, device, _kernel, min(THREADS, device.max_threads))


def _plan_for_cpus(problem: RowProblem, device: Device) -> Plan:
    return plan_rows(problem, device, _kernel, 1)


ROW_VARIANTS = [for_cpus(Variant("chunked_row", _plan_for_cpus)), Variant("row", _plan_for_gpus)]
