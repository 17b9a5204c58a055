// multi_gemv's sparse products on CPUs: one work-item takes whole slices, in the order of memory.

#include "gemv/sparse_sums.cl"

// Add one step of every lane. The last two arguments are constants where that is possible.
INLINE void add_step(
    Sums *sums, long *columns, __global const ushort *lower, __global const ushort *upper,
    __global const VALUE *values, __global const X *x, const long x_column, const bool is_wide)
{
    for (int lane = 0; lane < LANES; lane++, lower += QUAD, upper += QUAD, values += QUAD) {
        long column = columns[lane];
        Sums v[QUAD];
        UNROLL for (int k = 0; k < QUAD; k++) {
            column += lower[k] | (is_wide ? upper[k] << 16 : 0);
            // Padding reads the column before it again, which costs less than a branch.
            v[k] = LOAD_X(x + column * x_column);
        }
        columns[lane] = column;
        // Read apart from the gaps above, which would otherwise be picked out of this vector.
        ushort4 gaps = *(__global const volatile ushort4 *)lower;
        if (is_wide) gaps |= *(__global const volatile ushort4 *)upper;
        const TOTAL4 a = LOAD_VECTOR(VALUE, 4, values);
#if BATCH == 1
        const TOTAL4 factors = (TOTAL4)(v[0], v[1], v[2], v[3]);
        const TOTAL4 terms = (factors != 0) & (JOIN(convert_, TOTAL4)(gaps) != 0) ? a * factors : 0;
        const JOIN(TOTAL, 2) pair = terms.lo + terms.hi;
        sums[lane] += pair.x + pair.y;
#else
        Sums part = add_product(0, a.x, gaps.x ? v[0] : 0);
        part = add_product(part, a.y, gaps.y ? v[1] : 0);
        part = add_product(part, a.z, gaps.z ? v[2] : 0);
        sums[lane] += add_product(part, a.w, gaps.w ? v[3] : 0);
#endif
    }
}

KERNEL sparse_slices(PARAMETERS)
{
    OPEN_PARAMETERS;
    READ_TARGET;
    const long x_column = task->x_column, first_batch = task->first_batch;
    __global const X *const my_x = x + task->x + first_batch * task->x_batch;
    for (int first = 0; first < task->lane_count; first += LANES) {
        const Slice slice = slices[first / LANES];
        long columns[LANES];
        Sums sums[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            columns[lane] = lanes[first + lane].column;
            sums[lane] = 0;
        }
        for (long step = 0; step < slice.steps; step++) {
            const long place = (slice.first_step + step) * STEP;
            __global const ushort *const lower = gaps + place;
            __global const ushort *const upper = upper_gaps + (slice.first_upper_step + step) * STEP;
            __global const VALUE *const a = values + task->values + place;
            if (slice.first_upper_step == NARROW && x_column == 1)
                add_step(sums, columns, lower, upper, a, my_x, 1, false);
            else
                add_step(sums, columns, lower, upper, a, my_x, x_column, slice.first_upper_step != NARROW);
        }
        for (int lane = 0; lane < LANES; lane += slice.team) {
            const int target = lanes[first + lane].target;
            if (target == NO_TARGET) break;
            Sums sum = sums[lane];
            for (int other = 1; other < slice.team; other++) sum += sums[lane + other];
            for (int b = 0; b < BATCH; b++) WRITE(target, first_batch + b, ((TOTAL *)&sum)[b]);
        }
    }
}
