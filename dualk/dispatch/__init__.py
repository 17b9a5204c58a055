"""From a call to its launches. These are the parts from which an op is defined."""

from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.op import Op, forget_plans
from dualk.dispatch.plans import Null, Operand, Plan, Scalar, Variant
from dualk.dispatch.staging import Stage

__all__ = [
    "Call",
    "Cost",
    "Null",
    "Op",
    "Operand",
    "Plan",
    "Scalar",
    "Stage",
    "Variant",
    "forget_plans",
]
