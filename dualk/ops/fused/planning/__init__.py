"""Plans for a fused function, which both back ends share.

The outputs are visited in *lines*, along the innermost axis of the first. A line is cut into
*slots* of `width` elements. A thread takes a slot: it loads all the inputs, computes, and then
stores, so an output may be an input too.

The loops are a *nest*. For each axis, innermost first, it has a length and then a stride for each
array. One array's nest is among the kernel's arguments. Many arrays are cut into pieces, each for a
team of threads as in `dualk.ops.sharing`, and the kernel follows three tables:

`Group` → `Piece` → the item's record, which is its start in each array and then its nest.

    config    what a kernel is compiled for, and its tables' records
    loops     the nests of a problem's items
    launches  the variants: how slots are shared out among threads
"""
