"""random on OpenCL: a block for each work-item of a GPU, and vectors of blocks on CPUs."""

from dualk.arrays.dtypes import accumulator
from dualk.dispatch import Plan, Variant
from dualk.ops.philox import generator
from dualk.ops.philox.planning import Axis, KernelConfig, plan_random
from dualk.ops.philox.random import Problem
from dualk.ops.rules import for_cpus
from dualk.runtime.device import Device
from kernels_cl.compiler import Kernel

THREADS = 128
_CPU_WIDTH = 8


def _kernel(config: KernelConfig) -> Kernel:
    return Kernel.of(
        "philox/random.cl",
        "random_values",
        Axis,
        OUT=config.dtype,
        REAL=accumulator(config.dtype),
        COUNTER="ulong" if config.counter is None else config.counter,
        READS_COUNTER=config.counter is not None,
        IS_NORMAL=config.is_normal,
        WIDTH=config.width,
        COUNT=generator.values_of_a_block(config.dtype),
        DRAW_BITS=generator.draw_bits(config.dtype),
        KEPT_BITS=generator.kept_bits(config.dtype, config.is_normal),
        ROUNDS=generator.ROUNDS,
        LEFT_MULTIPLIER=f"{generator.MULTIPLIERS[0]}U",
        RIGHT_MULTIPLIER=f"{generator.MULTIPLIERS[1]}U",
        LOW_KEY_STEP=f"{generator.KEY_STEPS[0]}U",
        HIGH_KEY_STEP=f"{generator.KEY_STEPS[1]}U",
    )


def plan_blocks(problem: Problem, device: Device) -> Plan:
    return plan_random(problem, device, _kernel, min(THREADS, device.max_threads))


def plan_vectors(problem: Problem, device: Device) -> Plan:
    return plan_random(problem, device, _kernel, 1, _CPU_WIDTH)


VARIANTS = [for_cpus(Variant("vectors", plan_vectors)), Variant("blocks", plan_blocks)]
