"""Users' elementwise functions as typed programs, which each back end renders.

function ─trace→ Program ─lower→ Program of primitives ─render→ a kernel's body

program     the nodes, and the programs that they make
tracing     running a Python function on stand-ins, which note what NumPy would do
lowering    NumPy's ufuncs in terms of the few primitives that a back end has
evaluation  running either kind of program with NumPy
accuracy    how far a device's results may lie from NumPy's
"""
