"""Users' elementwise functions as typed programs, which each back end renders.

A function is traced to a Program of NumPy's ufuncs, which is lowered to a Program of primitives.

    program     the nodes, and the programs that they make
    stand_ins   what a function is given in place of its operands
    notes       what NumPy would do with them, as nodes and as steps for the host
    tracing     running a Python function on stand-ins, to find its program
    traceable   a function, with a trace for each combination of its operands' types
    lowering    NumPy's ufuncs in terms of the few primitives that a back end has
    evaluation  running either kind of program with NumPy
    accuracy    how far a device's results may lie from NumPy's
"""
