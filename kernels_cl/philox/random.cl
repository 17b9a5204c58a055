// random. In each pass, a work-item makes WIDTH blocks of Philox side by side, of COUNT values each.
// dualk/ops/philox/generator.py says how a block's words become values.

RECORD(Axis, long);

#if WIDTH == 1
#define WIDE(T) T
#define SPREAD(values, array) ((array)[0] = (values))
#define POSITIONS 0
#define HIGH_WORD(a, b) mul_hi(a, b)
#else
#define WIDE(T) JOIN(T, WIDTH)
#define SPREAD(values, array) JOIN(vstore, WIDTH)(values, 0, array)
#define POSITIONS (ulong8)(0, 1, 2, 3, 4, 5, 6, 7)
#define HIGH_WORD(a, b) TO(uint, TO(ulong, a) * (ulong)(b) >> 32)
#endif
#define TO(T, value) JOIN(convert_, WIDE(T))(value)

#if DRAW_BITS == 32
#define DRAW(k) words[k]
#define BLOCK(b) (float4)(values[0][b], values[1][b], values[2][b], values[3][b])
#else
#define DRAW(k) (TO(ulong, words[2 * (k)]) << 32 | TO(ulong, words[2 * (k) + 1]))
#define BLOCK(b) (double2)(values[0][b], values[1][b])
#endif
#define TWO_TO_THE_MINUS(bits) ((REAL)0.5f / (1UL << ((bits) - 1)))

INLINE void philox(WIDE(uint) *words, WIDE(ulong) block, ulong counter, ulong seed)
{
    WIDE(uint) a = TO(uint, block), b = TO(uint, block >> 32);
    WIDE(uint) c = (uint)counter, d = (uint)(counter >> 32);
    uint low_key = seed, high_key = seed >> 32;
    UNROLL for (int done = 0; done < ROUNDS; done++) {
        const WIDE(uint) left = a, right = c;
        a = HIGH_WORD(right, RIGHT_MULTIPLIER) ^ b ^ low_key, b = right * RIGHT_MULTIPLIER;
        c = HIGH_WORD(left, LEFT_MULTIPLIER) ^ d ^ high_key, d = left * LEFT_MULTIPLIER;
        low_key += LOW_KEY_STEP, high_key += HIGH_KEY_STEP;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

KERNEL random_values(
    POINTER(OUT, out), POINTER(const Axis, axes), POINTER(const COUNTER, counters),
    ulong counter, const ulong seed, const long size, const long outer_stride,
    const int inner_rank, const int passes, const int is_dense)
{
    OPEN(OUT, out); OPEN(const Axis, axes); OPEN(const COUNTER, counters);
    if (READS_COUNTER) counter = counters[0];
    for (int done = 0; done < passes; done++) {
        const long block = (((long)get_group_id(0) * passes + done) * THREADS + get_local_id(0)) * WIDTH;
        const long first = block * COUNT;
        if (first >= size) return;
        WIDE(uint) words[4];
        WIDE(REAL) wide[COUNT];
        philox(words, (ulong)block + POSITIONS, counter, seed);
        UNROLL for (int k = 0; k < COUNT; k++)
            wide[k] = TO(REAL, DRAW(k) >> (DRAW_BITS - KEPT_BITS)) * TWO_TO_THE_MINUS(KEPT_BITS);
#if IS_NORMAL
        UNROLL for (int k = 0; k < COUNT; k += 2) {
            const WIDE(REAL) share = TO(REAL, DRAW(k) | 1) * TWO_TO_THE_MINUS(DRAW_BITS);
            const WIDE(REAL) radius = sqrt(-2 * log(share)), half_turns = 2 * wide[k + 1];
            wide[k] = radius * cospi(half_turns), wide[k + 1] = radius * sinpi(half_turns);
        }
#endif
        REAL values[COUNT][WIDTH];
        UNROLL for (int k = 0; k < COUNT; k++) SPREAD(wide[k], values[k]);
        if (is_dense && first + COUNT * WIDTH <= size) {
            UNROLL for (int b = 0; b < WIDTH; b++) {
                const JOIN(REAL, COUNT) vector = BLOCK(b);
                if (THREADS == 1) STORE_UNALIGNED(OUT, COUNT, out + first + b * COUNT, vector);
                else STORE_VECTOR(OUT, COUNT, out + first + b * COUNT, vector);
            }
            continue;
        }
        for (int b = 0; b < WIDTH; b++) {
            UNROLL for (int k = 0; k < COUNT; k++) {
                long rest = first + b * COUNT + k, at = 0;
                if (rest >= size) return;
                for (int number = 0; number < inner_rank; number++) {
                    const long outer = rest / axes[number].length;
                    at += (rest - outer * axes[number].length) * axes[number].stride;
                    rest = outer;
                }
                STORE(OUT, out, at + rest * outer_stride, values[k][b]);
            }
        }
    }
}
