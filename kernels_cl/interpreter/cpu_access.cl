// Up to WIDTH elements of type T, as a vector of V. There are `room` to the end of their line.
// Only whole neighbours are inlined: the rest are rare, and would slow the compiler.

#define VALUES(V) JOIN(V, WIDTH)
#define APART static __attribute__((noinline))

APART void JOIN(gather_, T)(V *lanes, __global const T *source, const long stride, const int room)
{
    JOIN(vstore, WIDTH)((VALUES(V))LOAD(T, source, 0), 0, lanes);
    for (int lane = 1; lane < min(room, WIDTH); lane++)
        lanes[lane] = LOAD(T, source, lane * stride);
}

APART void JOIN(scatter_, T)(const V *lanes, __global T *target, const long stride, const int room)
{
    for (int lane = 0; lane < min(room, WIDTH); lane++)
        STORE(T, target, lane * stride, lanes[lane]);
}

INLINE VALUES(V) JOIN(load_, T)(__global const T *source, const int stride, const int room)
{
    if (stride == 1 && room >= WIDTH)
        return LOAD_UNALIGNED(T, WIDTH, source);
    if (stride == 0 || room == 1)
        return (VALUES(V))LOAD(T, source, 0);
    V lanes[WIDTH];
    JOIN(gather_, T)(lanes, source, stride, room);
    return JOIN(vload, WIDTH)(0, lanes);
}

INLINE VALUES(V) JOIN(read_, T)(Bases bases, const Operand operand, const int line, const int place, const int room)
{
    if (operand.stride == CONSTANT)
        return (VALUES(V))CONSTANT_OF(T, BITS, operand);
    return JOIN(load_, T)(LOCATE(T, operand, line, place), operand.stride, room);
}

INLINE void JOIN(write_, T)(__global T *target, const int stride, const int room, const VALUES(V) values)
{
    if (stride == 1 && room >= WIDTH) {
        STORE_UNALIGNED(T, WIDTH, target, values);
        return;
    }
    V lanes[WIDTH];
    JOIN(vstore, WIDTH)(values, 0, lanes);
    JOIN(scatter_, T)(lanes, target, stride, room);
}
