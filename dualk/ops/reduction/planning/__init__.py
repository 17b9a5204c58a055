"""The planner of reduce, which both back ends share.

loops      any axes as three loops: over outputs, over runs, and along a run
variants   how each variant shares those loops among threads
launches   how long work is cut into parts, and the launches that merge them
contract   the configs and the table that the kernels take
items      all that again in one kernel, for many items and for a program's values
"""
