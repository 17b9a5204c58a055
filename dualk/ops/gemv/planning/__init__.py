"""Plans for multi_gemv.

    terms → products → sums → tasks → tiles

A *product* is a matrix times a vector. A *sum* is a few products of one output, short enough for
one worker; an output with several sums gathers them in a further round. A *task* is some rows of
a sum, and a *tile* is the tasks of one group of threads. Everything is a table of NumPy columns,
so that no Python loop runs over the items.
"""
