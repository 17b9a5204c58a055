// A product of type T on a GPU. A team of work-items shares each output's sum.

#define OF_T(name) JOIN(name##_, T)
#define RADIX 8
#define VECTOR_LOADS 4

// Each work-item loads 16 bytes of the row and of the vector, VECTOR_LOADS times at once.
INLINE T OF_T(dot_by_vectors)(__global const T *row, __global const T *vector, const int lane, const Dots dots)
{
    typedef union { uint4 bits; T terms[16 / sizeof(T)]; } Terms;
    const int width = 16 / sizeof(T), hop = dots.team * width;
    T total = 0;
    for (int first = lane * width; first < dots.depth; first += VECTOR_LOADS * hop) {
        Terms weights[VECTOR_LOADS], values[VECTOR_LOADS];
        UNROLL for (int turn = 0; turn < VECTOR_LOADS; turn++) {
            const int column = first + turn * hop;
            weights[turn].bits = values[turn].bits = 0;
            if (column < dots.depth) {
                weights[turn].bits = LOAD_VECTOR(uint, 4, row + column);
                values[turn].bits = LOAD_VECTOR(uint, 4, vector + column);
            }
        }
        T subtotal = 0;
        UNROLL for (int turn = 0; turn < VECTOR_LOADS; turn++)
            UNROLL for (int term = 0; term < width; term++)
                subtotal += weights[turn].terms[term] * values[turn].terms[term];
        total += subtotal;
    }
    return total;
}

INLINE T OF_T(dot_by_elements)(__global const T *row, __global const T *vector, const int lane, const Dots dots)
{
    T total = 0;
    for (int first = lane; first < dots.depth; first += TERMS_AT_ONCE * dots.team) {
        T weights[TERMS_AT_ONCE], values[TERMS_AT_ONCE], subtotal = 0;
        UNROLL for (int turn = 0; turn < TERMS_AT_ONCE; turn++) {
            const int column = first + turn * dots.team;
            weights[turn] = values[turn] = 0;
            if (column < dots.depth) {
                weights[turn] = row[column * dots.matrix_stride];
                values[turn] = vector[column * dots.vector_stride];
            }
        }
        UNROLL for (int turn = 0; turn < TERMS_AT_ONCE; turn++)
            subtotal += weights[turn] * values[turn];
        total += subtotal;
    }
    return total;
}

// The sum of a team's totals, for its lane 0, in rounds in which one work-item takes RADIX.
INLINE T OF_T(add_up)(T total, const int lane, const Dots dots, __local T *totals)
{
    for (int team = dots.team; team > 1;) {
        if (lane < team)
            *totals = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        const int takers = max(team / RADIX, 1);
        if (lane < takers) {
            UNROLL for (int other = 1; other < RADIX; other++)
                if (other * takers < team)
                    total += totals[other * takers * dots.spacing];
        }
        team = takers;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return total;
}

#define READ_PRODUCT(number) OF_T(read)(bases, PRODUCT_OPERAND(number), line, place)

INLINE void RUN(ACTION_PARAMETERS)
{
    const Header header = RECORD_AT(Header, start);
    const Dots dots = RECORD_AT(Dots, start + HEADER_WORDS);
    const int thread = get_local_id(0), at_once = (int)get_local_size(0) >> dots.team_shift;
    const int lane = (thread >> dots.spacing_shift) & (dots.team - 1);
    const int mine = dots.spacing > 1 ? thread & (at_once - 1) : thread >> dots.team_shift;
    for (int first = 0; first < header.count; first += at_once) {
        const int slot = first + mine, line = (uint)slot / (uint)header.length;
        const int place = slot - line * header.length;
        T total = 0, addend = 0;
        if (slot < header.count) {
            if (lane == 0)
                addend = READ_PRODUCT(ADDEND);
            __global const T *const row = LOCATE(T, PRODUCT_OPERAND(MATRIX), line, place);
            __global const T *const vector = LOCATE(T, PRODUCT_OPERAND(VECTOR), line, place);
            total = dots.is_vectorised ? OF_T(dot_by_vectors)(row, vector, lane, dots)
                                       : OF_T(dot_by_elements)(row, vector, lane, dots);
        }
        if (dots.team > 1)
            total = OF_T(add_up)(total, lane, dots, (__local T *)scratch + thread);
        if (slot < header.count && lane == 0) {
            const T beta = READ_PRODUCT(BETA);
            total = READ_PRODUCT(ALPHA) * total + READ_PRODUCT(GAMMA);
            *LOCATE(T, PRODUCT_OPERAND(OUTPUT), line, place) = beta != 0 ? total + beta * addend : total;
        }
    }
}
