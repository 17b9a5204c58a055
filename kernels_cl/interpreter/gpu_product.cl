// A product of type T on a GPU. A team of work-items shares each output's sum, or those of LANES
// neighbours in a minibatch.

#define OF_T(name) JOIN(name##_, T)
#define RADIX 8

#if LANES == 1
#define SUMS T
#define LOAD_SUMS(p) *(p)
#define READ_PRODUCT(number) OF_T(read)(bases, OPERAND(number), line, place)

// Each work-item loads 16 bytes of the row and of the vector, VECTORS_AT_ONCE times at once.
INLINE T OF_T(dot_by_vectors)(__global const T *row, __global const T *vector, const int lane, const Dots dots)
{
    typedef union { uint4 bits; T terms[16 / sizeof(T)]; } Terms;
    const int width = 16 / sizeof(T), hop = dots.team * width;
    T total = 0;
    for (int first = lane * width; first < dots.depth; first += VECTORS_AT_ONCE * hop) {
        Terms weights[VECTORS_AT_ONCE], values[VECTORS_AT_ONCE];
        UNROLL for (int turn = 0; turn < VECTORS_AT_ONCE; turn++) {
            const int column = first + turn * hop;
            weights[turn].bits = values[turn].bits = 0;
            if (column < dots.depth) {
                weights[turn].bits = LOAD_VECTOR(uint, 4, row + column);
                values[turn].bits = LOAD_VECTOR(uint, 4, vector + column);
            }
        }
        T subtotal = 0;
        UNROLL for (int turn = 0; turn < VECTORS_AT_ONCE; turn++)
            UNROLL for (int term = 0; term < width; term++)
                subtotal += weights[turn].terms[term] * values[turn].terms[term];
        total += subtotal;
    }
    return total;
}

// The sum of a team's totals, for its lane 0.
INLINE T OF_T(add_up)(T total, const int lane, const Dots dots, __local T *totals)
{
#if SHUFFLES
    for (int mask = 1 << dots.spacing_shift; mask < dots.team << dots.spacing_shift; mask *= 2) {
        union { T value; int words[sizeof(T) / 4]; } other = {total};
        UNROLL for (int word = 0; word < sizeof(T) / 4; word++)
            asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(other.words[word]) : "r"(mask));
        total += other.value;
    }
#else
    // In each round, one work-item takes RADIX totals.
    for (int team = dots.team; team > 1;) {
        if (lane < team)
            *totals = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        const int takers = max(team / RADIX, 1);
        if (lane < takers) {
            UNROLL for (int other = 1; other < RADIX; other++)
                if (other * takers < team)
                    total += totals[other * takers << dots.spacing_shift];
        }
        team = takers;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return total;
}

#else
#define SUMS JOIN(T, LANES)
#define LOAD_SUMS(p) LOAD_VECTOR(T, LANES, p)
#define READ_PRODUCT(number)                                                          \
    (OPERAND(number).stride == 1 ? LOAD_SUMS(LOCATE(T, OPERAND(number), line, place)) \
                                 : (SUMS)OF_T(read)(bases, OPERAND(number), line, place))
#endif

INLINE SUMS JOIN(dot_by_elements_, SUMS)(__global const T *row, __global const T *vector, const int lane, const Dots dots)
{
    SUMS total = 0;
    for (int first = lane; first < dots.depth; first += TERMS_AT_ONCE * dots.team) {
        T weights[TERMS_AT_ONCE];
        SUMS values[TERMS_AT_ONCE], subtotal = 0;
        UNROLL for (int turn = 0; turn < TERMS_AT_ONCE; turn++) {
            const int column = first + turn * dots.team;
            values[turn] = weights[turn] = 0;
            if (column < dots.depth) {
                weights[turn] = row[column * dots.matrix_stride];
                values[turn] = LOAD_SUMS(vector + column * dots.vector_stride);
            }
        }
        UNROLL for (int turn = 0; turn < TERMS_AT_ONCE; turn++)
            subtotal += weights[turn] * values[turn];
        total += subtotal;
    }
    return total;
}

INLINE void RUN(ACTION_PARAMETERS)
{
    const Dots dots = RECORD_AT(Dots, AFTER_SLOTS);
    const int lane = (slot >> dots.spacing_shift) & (dots.team - 1), spacing = 1 << dots.spacing_shift;
    for (; slot < count; slot += get_local_size(0)) {
        const int output = ((slot >> dots.team_shift) & -spacing) | (slot & (spacing - 1));
        const bool is_there = output < dots.outputs;
        const int3 found = find(start, is_there ? output : 0);
        const Words operands = AFTER_SLOTS + DOTS_WORDS + found.x * (PRODUCT_OPERANDS * OPERAND_WORDS);
        const int line = found.y, place = found.z * LANES;
        union { SUMS all; T each[LANES]; } total = {0};
        SUMS addend = 0;
        if (is_there) {
            if (lane == 0)
                addend = READ_PRODUCT(ADDEND);
            __global const T *const row = LOCATE(T, OPERAND(MATRIX), line, place);
            __global const T *const vector = LOCATE(T, OPERAND(VECTOR), line, place);
            if (LANES == 1 && dots.is_vectorised)
                total.all = OF_T(dot_by_vectors)(row, vector, lane, dots);
            else
                total.all = JOIN(dot_by_elements_, SUMS)(row, vector, lane, dots);
        }
        if (dots.team > 1)
            UNROLL for (int i = 0; i < LANES; i++)
                total.each[i] = OF_T(add_up)(total.each[i], lane, dots, (__local T *)scratch + (SHUFFLES ? 0 : get_local_id(0)));
        if (is_there && lane == 0) {
            const SUMS beta = READ_PRODUCT(BETA), scaled = READ_PRODUCT(ALPHA) * total.all + READ_PRODUCT(GAMMA);
            *(__global SUMS *)LOCATE(T, OPERAND(RESULT), line, place) = beta != 0 ? scaled + beta * addend : scaled;
        }
    }
}

#undef SUMS
#undef LOAD_SUMS
#undef READ_PRODUCT
