"""Users' own elementwise functions, each fused into one kernel.

function      `dualk.elementwise`, and the object that it makes
apply         the op behind it: from a call's arguments to its problem
apply_reduce  the op behind its `.reduce`
operands      what those two share
broadcasting  the shape of their results
problem       what a plan depends on, its cost, and its NumPy reference
merging       how recorded calls of one function become one
planning      the loops of the one kernel that every back end has
"""
