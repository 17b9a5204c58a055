// The mask of a vector: a bit for each `1 << shift` elements, which is set unless all are zero.

RECORD(MaskTask, long);

KERNEL sparse_mask(POINTER(const MaskTask, tasks), POINTER(const X, x), POINTER(uchar, masks))
{
    OPEN(const MaskTask, tasks); OPEN(const X, x); OPEN(uchar, masks);
    const MaskTask task = tasks[get_group_id(0)];
    const long first = task.first_column + (8 * get_local_id(0) << task.shift);
    int byte = 0;
    for (int within = 0; within < 1 << task.shift; within++) {
        UNROLL for (int bit = 0; bit < 8; bit++) {
            // Past the end, the last element serves as well as any.
            const long column = min(first + (bit << task.shift) + within, task.columns - 1);
            byte |= (LOAD(X, x, task.x + column * task.x_column) != 0) << bit;
        }
    }
    masks[task.mask + get_local_id(0)] = byte;
}
