// A work-item for each element, which finds its place from a table of axes.
KERNEL strided_copy(POINTER(SRC, src), POINTER(DST, dst), POINTER(long, axes), int rank, long size)
{
    OPEN(SRC, src);
    OPEN(DST, dst);
    OPEN(long, axes);
    long rest = get_global_id(0), from = 0, to = 0;
    if (rest >= size)
        return;
    for (int axis = 0; axis < rank; axis++) {
        const long position = rest % axes[3 * axis];
        from += position * axes[3 * axis + 1];
        to += position * axes[3 * axis + 2];
        rest /= axes[3 * axis];
    }
    STORE(DST, dst, to, LOAD(SRC, src, from));
}
