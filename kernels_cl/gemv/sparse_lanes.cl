// multi_gemv's sparse products on GPUs: a work-item for each lane of a slice.
// It reads the gaps of a few steps, and then only the values and the elements of x that it needs.

#include "gemv/sparse_sums.cl"

// With STREAMS, the matrix bypasses NVIDIA's L1 cache, and leaves that to x.
INLINE uint2 gaps_if(bool is_there, __global const uint2 *gaps)
{
    uint2 pairs = 0;
#if STREAMS
    asm("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.nc.L1::no_allocate.v2.b32 {%0, %1}, [%2]; }"
        : "+r"(pairs.x), "+r"(pairs.y) : "l"(gaps), "r"((int)is_there));
#else
    if (is_there) pairs = *gaps;
#endif
    return pairs;
}

INLINE TOTAL4 values_if(bool is_needed, __global const VALUE *values)
{
    TOTAL4 a = 0;
#if STREAMS
    asm("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4]; }"
        : "+f"(a.x), "+f"(a.y), "+f"(a.z), "+f"(a.w) : "l"(values), "r"((int)is_needed));
#else
    if (is_needed) a = LOAD_VECTOR(VALUE, 4, values);
#endif
    return a;
}

KERNEL sparse_lanes(PARAMETERS)
{
    OPEN_PARAMETERS;
    const int me = get_local_id(0), batch_bits = task->batch_bits, my_lane = me >> batch_bits;
    const long my_batch = task->first_batch + (me - (my_lane << batch_bits)) * BATCH;
    Slice slice = {0, 0, 0, NARROW};
    Lane lane = {0, NO_TARGET};
    if (my_lane < task->lane_count && my_batch < task->batch) {
        slice = slices[my_lane / LANES];
        lane = lanes[my_lane];
    }

#if IS_MASKED
    OPEN(const uint, masks);
    __local uint mask[MASK_WORDS];
    // An x with no zeros in the middle probably has few, and is read sooner with no mask.
    const int mask_words = task->mask_words, mask_shift = task->mask_shift;
    const bool uses_mask = masks[task->mask + mask_words / 2] != ~0u;
    for (int word = 4 * me; uses_mask && word < mask_words; word += 4 * THREADS)
        vstore4(*(__global const uint4 *)(masks + task->mask + word), 0, mask + word);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    const int within = my_lane % LANES;
    const long place = (long)slice.first_step * LANES + within;
    const bool is_wide = slice.first_upper_step != NARROW;
    __global const uint2 *next_lower = (__global const uint2 *)gaps + place;
    __global const uint2 *next_upper =
        (__global const uint2 *)upper_gaps + (long)slice.first_upper_step * LANES + within;
    __global const VALUE *my_values = values + task->values + place * QUAD;
    __global const X *const my_x = x + task->x + my_batch * task->x_batch;
    const INDEX x_column = task->x_column;
    int column = lane.column;
    Sums sum = 0;

    // Each turn uses the gaps that the one before it loaded, and so waits for memory only once.
    uint2 lower[STEPS], upper[STEPS];
#define LOAD_GAPS(left) \
    UNROLL for (int s = 0; s < STEPS; s++, next_lower += LANES, next_upper += LANES) { \
        lower[s] = gaps_if(s < (left), next_lower); \
        upper[s] = gaps_if(is_wide & (s < (left)), next_upper); \
    }
    LOAD_GAPS(slice.steps)
    for (int left = slice.steps; left > 0; left -= STEPS, my_values += STEPS * STEP) {
        int columns[STEPS][QUAD];
        bool hits[STEPS][QUAD];
        UNROLL for (int s = 0; s < STEPS; s++) {
            const uint2 even = (lower[s] & 0xFFFFu) | upper[s] << 16;
            const uint2 odd = lower[s] >> 16 | (upper[s] & 0xFFFF0000u);
            const int gap[QUAD] = {even.x, odd.x, even.y, odd.y};
            UNROLL for (int k = 0; k < QUAD; k++) {
                columns[s][k] = column += gap[k];
                hits[s][k] = gap[k] != 0;
            }
        }
        LOAD_GAPS(left - STEPS)
#if IS_MASKED
        if (uses_mask) {
            UNROLL for (int s = 0; s < STEPS; s++) {
                UNROLL for (int k = 0; k < QUAD; k++) {
                    const int bit = columns[s][k] >> mask_shift;
                    hits[s][k] &= mask[bit >> 5] >> (bit & 31) & 1;
                }
            }
        }
#endif
        TOTAL4 a[STEPS];
        Sums v[STEPS][QUAD];
        UNROLL for (int s = 0; s < STEPS; s++)
            a[s] = values_if(hits[s][0] | hits[s][1] | hits[s][2] | hits[s][3], my_values + s * STEP);
        UNROLL for (int s = 0; s < STEPS; s++) {
            UNROLL for (int k = 0; k < QUAD; k++) {
                v[s][k] = 0;
                if (hits[s][k]) v[s][k] = LOAD_X(my_x + columns[s][k] * x_column);
            }
        }
        Sums part = 0;
        UNROLL for (int s = 0; s < STEPS; s++) {
            part = add_product(add_product(part, a[s].x, v[s][0]), a[s].y, v[s][1]);
            part = add_product(add_product(part, a[s].z, v[s][2]), a[s].w, v[s][3]);
        }
        sum += part;
    }

    __local Sums exchange[THREADS];
    exchange[me] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane.target == NO_TARGET) return;
    for (int other = 1; other < slice.team; other++) sum += exchange[me + (other << batch_bits)];
    READ_TARGET;
    UNROLL for (int b = 0; b < BATCH; b++) WRITE(lane.target, my_batch + b, ((TOTAL *)&sum)[b]);
}
