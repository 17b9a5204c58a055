"""The planner of multi_gemv, which turns products of any shapes into tasks of similar length.

    terms → products → sums → tasks → tiles

- A *product* is a matrix times a vector.
- A *sum* is a few products of one output, short enough for one team of threads. An output with
  several sums gets their *partial sums* added up in a further round of launches.
- A *task* is some rows of a sum.
- A *tile* is the tasks of one group of threads.

`teams` schedules the dense sums for GPUs, and `chunks` for CPUs; `sparse` launches the others. Each
step works on a table of NumPy columns, so that no Python loop runs over the items.
"""
