"""The planners of reset, copy and elementwise_inc, which both back ends share.

config      what a kernel is compiled for
single      one array without indices, whose loops are the kernel's arguments
rectangles  what a driver's own fill or copy can do
items       many arrays, as a table
picks       the rows that index arrays pick, as an operand
pieces      how items and picked rows are shared out among groups of threads
rows        a copy whose one row is picked on the device
"""
