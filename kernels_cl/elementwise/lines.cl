// The kernel for one array, which goes line by line along the innermost axis of dst.
//
// Each line is cut into slots, which are the aligned vectors of dst, and a work-item takes a few
// slots. A source is read as a vector too where it happens to be aligned, and otherwise by element,
// as are the ends of a line. All of a work-item's loads are issued before its first store.
//
// Memory is written in sectors, so one that is written in part has to be read. Left to NVIDIA's
// cache, that happens late and slowly; asking for it early makes narrow lines twice as fast.

#include "elementwise/terms.cl"

#define ALL_LANES ((1 << WIDTH) - 1)

#if WIDTH == 1
#define READ_SLOT(T, values, p) ((values)[0] = LOAD(T, p, 0))
#define WRITE_SLOT(p, values) STORE(DST, p, 0, (values)[0])
#else
#define READ_SLOT(T, values, p) JOIN(vstore, WIDTH)(LOAD_VECTOR(T, WIDTH, p), 0, values)
#define WRITE_SLOT(p, values) STORE_VECTOR(DST, WIDTH, p, JOIN(vload, WIDTH)(0, values))
#endif

// The lanes whose bits are not set become 0.
#define FETCH(T, values, source, at, step, lanes)                                         \
    if (WIDTH > 1 && lanes == ALL_LANES && step == 1 && (at & (WIDTH - 1)) == 0)          \
        READ_SLOT(T, values, source + at);                                                \
    else                                                                                  \
        UNROLL for (int lane = 0; lane < WIDTH; lane++)                                   \
            (values)[lane] = lanes >> lane & 1 ? LOAD(T, source, at + lane * step) : 0

INLINE int lanes_within(const INDEX column, const INDEX length)
{
    const int before = max(-column, (INDEX)0);
    const int room = clamp(length - column, (INDEX)0, (INDEX)WIDTH);
    return ALL_LANES << before & ((1 << room) - 1);
}

INLINE int lanes_kept(const INDEX level, const INDEX step)
{
    int lanes = 0;
    UNROLL for (int lane = 0; lane < WIDTH; lane++)
        lanes |= (level + lane * step <= 0) << lane;
    return lanes;
}

// A write starts or ends at `edge`.
INLINE void prefetch_if_cut(__global const DST *edge)
{
#ifdef __NV_CL_C_VERSION
    if ((size_t)edge % 32)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(edge));
#endif
}

KERNEL lines(
    OPERANDS, NEST, const INDEX length, const INDEX slots, const INDEX total, const int has_gaps)
{
    OPEN_OPERANDS;
    OPEN(Axis, axes);
    const Offsets steps = {dst_step, a_step, x_step}, pitches = {dst_pitch, a_pitch, x_pitch};
    VALUE sums[DEPTH][WIDTH];
    A_VALUE a_values[DEPTH][WIDTH];
    X_VALUE x_values[DEPTH][WIDTH];
    INDEX places[DEPTH];
    int inside[DEPTH];

    UNROLL for (int k = 0; k < DEPTH; k++) {
        const INDEX slot = ((INDEX)get_group_id(0) * DEPTH + k) * THREADS + get_local_id(0);
        const INDEX line = quotient(min(slot, total - 1), slots);
        Offsets at = {dst_start, a_start, x_start};
        const INDEX outermost = walk(axes, rank, line, &at);
        at = moved(at, outermost, pitches);
        // Past the last slot, the column is past the end of the last line.
        const INDEX column = (min(slot, total) - line * slots) * WIDTH - (at.dst & (WIDTH - 1));
        at = moved(at, column, steps);
        const int lanes = lanes_within(column, length);
        const int kept = MASKED ? lanes & lanes_kept(at.x, x_step) : lanes;
        places[k] = at.dst;
        inside[k] = lanes;
#if INC && SOURCES > 1 && WIDTH > 1
        // Under branches of their own, narrow floats would be waited for one by one.
        if (lanes == ALL_LANES && a_step == 1 && x_step == 1 && ((at.a | at.x) & (WIDTH - 1)) == 0) {
            READ_SLOT(DST, sums[k], dst + at.dst);
            READ_SLOT(A, a_values[k], a + at.a);
            READ_SLOT(X, x_values[k], x + at.x);
            continue;
        }
#endif
#if INC
        FETCH(DST, sums[k], dst, at.dst, 1, lanes);
#else
        if (has_gaps && lanes && (column <= 0 || dst_step > 1))
            prefetch_if_cut(dst + (at.dst - min(column, (INDEX)0)));
        if (has_gaps && lanes && (length - column <= WIDTH || dst_step > 1))
            prefetch_if_cut(dst + (at.dst + min(length - column, (INDEX)WIDTH)));
#endif
#if SOURCES > 0
        FETCH(A, a_values[k], a, at.a, a_step, kept);
#endif
#if SOURCES > 1
        FETCH(X, x_values[k], x, at.x, x_step, lanes);
#endif
    }

    const VALUE scale = SCALE_OF(0);
    UNROLL for (int k = 0; k < DEPTH; k++) {
        UNROLL for (int lane = 0; lane < WIDTH; lane++) {
            const VALUE value = term(
                scale, SOURCES > 0 ? a_values[k][lane] : 0, SOURCES > 1 ? x_values[k][lane] : 0);
            sums[k][lane] = INC ? plus(sums[k][lane], value) : value;
        }
        if (inside[k] == ALL_LANES)
            WRITE_SLOT(dst + places[k], sums[k]);
        else
            UNROLL for (int lane = 0; lane < WIDTH; lane++)
                if (inside[k] >> lane & 1)
                    STORE(DST, dst, places[k] + lane, sums[k][lane]);
    }
}
