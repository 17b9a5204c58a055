"""Fusion, by which a recording's unlike calls share a launch.

One kernel, the *interpreter*, runs any list of statements. It is compiled for the programs among
them, and reads all else from a table. Each group has its own list, with barriers in it, so
statements may depend on each other as long as one group runs them.

    statements    what the interpreter can run, to which the ops' merge rules lower their calls
    programs      the programs of sums, and of one function inside another
    rewriting     reading through copies and sums, and dropping the stores that nothing reads
    costs         how long statements and launches take
    clusters      which statements of a launch must stay in one group
    records       what the kernels read
    encoding      from statements to records
    pages         from records to a launch's table
    interpreters  what a kernel is compiled for, and each back end's
    launches      from clusters to groups, and to a plan
"""
