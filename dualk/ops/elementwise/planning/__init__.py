"""The planners of reset, copy and elementwise_inc, which both back ends share.

Each of these ops writes or adds a *term* to `dst`: a scalar, a source `a`, or the scaled product
of the sources `a` and `x`.

    config      what a kernel is compiled for
    single      one array without indices, whose loops are the kernel's arguments
    rectangles  what a driver's own fill or copy can do
    items       many arrays, as a table
    picks       the rows that indices pick, as an operand
    pieces      how items and picked rows are shared out among groups of threads
"""
