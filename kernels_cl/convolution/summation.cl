// Two ways to keep a long float32 sum accurate: compensation, and subtotals.

// Kahan's summation. `lost` is what the last addition rounded off, and goes into the next.
INLINE void add_compensated(REAL *sum, REAL *lost, REAL term)
{
    const REAL addend = term + *lost, next = *sum + addend;
    *lost = isfinite(next) ? addend - (next - *sum) : 0;
    *sum = next;
}

// With subtotals, a work-item sets its registers aside after each chain of terms, and starts them
// again from 0. The subtotals are seldom used and must take no registers. They are volatile, and at
// an index that the compiler cannot know to be 0, so they stay in the work-item's memory.
typedef JOIN(REAL, 4) Subtotals;
#define NEW_SUBTOTALS(name, count)                                                                 \
    volatile Subtotals name##_memory[HAS_SUBTOTALS ? (count + 3) / 4 + 1 : 1];                     \
    volatile Subtotals *const name = name##_memory + (get_group_id(1) & HAS_SUBTOTALS);            \
    UNROLL for (int i = 0; i < (HAS_SUBTOTALS ? count : 0); i += 4) name[i / 4] = 0

INLINE void add_back(volatile Subtotals *subtotals, REAL *sums, int count)
{
    UNROLL for (int i = 0; i < count; i += 4) {
        const Subtotals four = subtotals[i / 4];
        const REAL each[] = {four.x, four.y, four.z, four.w};
        UNROLL for (int j = 0; j < 4; j++)
            if (i + j < count)
                sums[i + j] += each[j];
    }
}

INLINE void set_aside(volatile Subtotals *subtotals, REAL *sums, int count)
{
    add_back(subtotals, sums, count);
    const int last = count - 1;
    UNROLL for (int i = 0; i < count; i += 4)
        subtotals[i / 4] = (Subtotals)(sums[i], sums[min(i + 1, last)], sums[min(i + 2, last)],
                                       sums[min(i + 3, last)]);
    UNROLL for (int i = 0; i < count; i++)
        sums[i] = 0;
}
