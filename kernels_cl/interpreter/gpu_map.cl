// A map on a GPU, whose slots have LANES elements. Those are neighbours, or else all the same.

#define DECLARE(number, T, V) V values##number[LANES];
#define INPUT(number) values##number[lane]
#define OUTPUT(number) &values##number[lane]
#if LANES == 1
#define READ(number, T, V) values##number[0] = read_##T(bases, OPERAND(number), line, place);
#define WRITE(number, T, V) STORE(T, LOCATE(T, OPERAND(number), line, place), 0, values##number[0]);
#else
#define READ(number, T, V)                                                                           \
    if (OPERAND(number).stride == 1)                                                                 \
        JOIN(vstore, LANES)(LOAD_VECTOR(T, LANES, LOCATE(T, OPERAND(number), line, place)), 0, values##number); \
    else                                                                                             \
        JOIN(vstore, LANES)((JOIN(V, LANES))read_##T(bases, OPERAND(number), line, place), 0, values##number);
#define WRITE(number, T, V) \
    STORE_VECTOR(T, LANES, LOCATE(T, OPERAND(number), line, place), JOIN(vload, LANES)(0, values##number));
#endif

INLINE void RUN(ACTION_PARAMETERS)
{
    for (; slot < count; slot += get_local_size(0)) {
        const int3 found = find(start, slot);
        const Words operands = AFTER_SLOTS + found.x * (OPERANDS * OPERAND_WORDS);
        const int line = found.y, place = found.z * LANES;
        INPUTS(DECLARE) OUTPUTS(DECLARE)
        INPUTS(READ)
        UNROLL for (int lane = 0; lane < LANES; lane++)
            COMPUTE;
        OUTPUTS(WRITE)
    }
}

#undef READ
#undef WRITE
