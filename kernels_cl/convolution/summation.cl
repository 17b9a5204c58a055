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
#define NEW_SUBTOTALS(name, count)                                                                 \
    volatile REAL name##_memory[HAS_SUBTOTALS ? count + 1 : 1];                                    \
    volatile REAL *const name = name##_memory + (get_group_id(1) & HAS_SUBTOTALS);                 \
    UNROLL for (int i = 0; i < (HAS_SUBTOTALS ? count : 0); i++) name[i] = 0

INLINE void add_back(volatile REAL *subtotals, REAL *sums, int count)
{
    UNROLL for (int i = 0; i < count; i++)
        sums[i] += subtotals[i];
}

INLINE void set_aside(volatile REAL *subtotals, REAL *sums, int count)
{
    add_back(subtotals, sums, count);
    UNROLL for (int i = 0; i < count; i++) {
        subtotals[i] = sums[i];
        sums[i] = 0;
    }
}
