// Copies through local memory. Each FAULT but 0 is a mistake that leaves the result right.
KERNEL staged_copy(POINTER(float, src), POINTER(float, dst), POINTER(float, scratch), int size)
{
    OPEN(float, src);
    OPEN(float, dst);
    OPEN(float, scratch);
    __local volatile float staged[THREADS];
    const int me = get_local_id(0);
    if (me < size || FAULT == 1)
        staged[me] = src[me];
    if (FAULT == 5 && scratch[0] == 12345)
        staged[me] = 0;
    if (FAULT == 2)
        dst[0] = src[0];
    if (FAULT == 3 && me >= size)
        return;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < size)
        dst[me] = staged[me];
    if (FAULT == 4 && me >= size && me < 2 * size)
        staged[me - size] = src[me - size];
}
