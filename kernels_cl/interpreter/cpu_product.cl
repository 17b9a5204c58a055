// A product of type T on a CPU. A vector holds terms of one sum, or else WIDTH outputs of a line.

#define OF_T(name) JOIN(name##_, T)
#define CHAIN 64

INLINE T OF_T(dot)(__global const T *row, __global const T *vector, const Dots dots)
{
    VALUES(T) total = 0;
    int column = 0;
    if (dots.vector_stride == 1) {
        VALUES(T) totals[4] = {0};
        for (; column + 4 * WIDTH <= dots.depth; column += 4 * WIDTH)
            UNROLL for (int turn = 0; turn < 4; turn++)
                totals[turn] += JOIN(vload, WIDTH)(turn, row + column) * JOIN(vload, WIDTH)(turn, vector + column);
        total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
    }
    while (column + WIDTH <= dots.depth) {
        VALUES(T) subtotal = 0;
        for (int turn = 0; turn < CHAIN && column + WIDTH <= dots.depth; turn++, column += WIDTH)
            subtotal += JOIN(vload, WIDTH)(0, row + column)
                * OF_T(load)(vector + column * dots.vector_stride, dots.vector_stride, WIDTH);
        total += subtotal;
    }
    T rest = 0;
    for (; column < dots.depth; column++)
        rest += row[column] * vector[column * dots.vector_stride];
    const JOIN(T, 8) eight = total.lo + total.hi;
    const JOIN(T, 4) four = eight.lo + eight.hi;
    return ((four.x + four.y) + (four.z + four.w)) + rest;
}

INLINE VALUES(T) OF_T(dots_of_a_line)(
    __global const T *rows, const int row_stride, __global const T *vectors, const int vector_stride,
    const int room, const Dots dots)
{
    VALUES(T) total = 0;
    if (dots.is_vectorised) {
        T lanes[WIDTH] = {0};
        for (int lane = 0; lane < min(room, WIDTH); lane++)
            lanes[lane] = OF_T(dot)(rows + lane * row_stride, vectors, dots);
        return JOIN(vload, WIDTH)(0, lanes);
    }
    for (int first = 0; first < dots.depth; first += CHAIN) {
        VALUES(T) subtotal = 0;
        for (int column = first; column < min(first + CHAIN, dots.depth); column++)
            subtotal += OF_T(load)(rows + column * dots.matrix_stride, row_stride, room)
                * OF_T(load)(vectors + column * dots.vector_stride, vector_stride, room);
        total += subtotal;
    }
    return total;
}

#define READ_PRODUCT(number) OF_T(read)(bases, OPERAND(number), line, place, room)

APART void RUN(ACTION_PARAMETERS)
{
    const Slots slots = RECORD_AT(Slots, start + HEADER_WORDS);
    const Dots dots = RECORD_AT(Dots, AFTER_SLOTS);
    Words operands = AFTER_SLOTS + DOTS_WORDS;
    for (; slot < count; slot += slots.in_instance, operands += PRODUCT_OPERANDS * OPERAND_WORDS) {
        const Operand matrix = OPERAND(MATRIX), vector = OPERAND(VECTOR), result = OPERAND(RESULT);
        for (int line = 0; line * slots.in_line < slots.in_instance; line++) {
            for (int place = 0; place < slots.in_line; place += WIDTH) {
                const int room = slots.in_line - place;
                const VALUES(T) sums = OF_T(dots_of_a_line)(
                    LOCATE(T, matrix, line, place), matrix.stride, LOCATE(T, vector, line, place), vector.stride, room, dots);
                const VALUES(T) beta = READ_PRODUCT(BETA);
                VALUES(T) total = READ_PRODUCT(ALPHA) * sums + READ_PRODUCT(GAMMA);
                if (beta.s0 != 0)
                    total += beta * READ_PRODUCT(ADDEND);
                OF_T(write)(LOCATE(T, result, line, place), result.stride, room, total);
            }
        }
    }
}
