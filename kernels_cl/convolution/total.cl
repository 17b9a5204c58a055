// The kernel that adds up the parts of sums, and applies the epilogue. A work-group takes `width`
// runs of neighbouring sums, and `sharers` work-items take turns at the parts of each.
#include "convolution/epilogue.cl"
#include "convolution/summation.cl"

RECORD(TotalAxis, long);

#if RUN == 1
#define LOAD_RUN(T, into, source) (into)[0] = LOAD(T, source, 0)
#define STORE_RUN(T, target, values) STORE(T, target, 0, (values)[0])
#else
#define LOAD_RUN(T, into, source) JOIN(vstore, RUN)(LOAD_VECTOR(T, RUN, source), 0, into)
#define STORE_RUN(T, target, values) STORE_VECTOR(T, RUN, target, JOIN(vload, RUN)(0, values))
#endif

KERNEL total(POINTER(PART, parts), EPILOGUE_PARAMETERS, POINTER(TotalAxis, axes), long size,
             long step, int rank, int count, int width, int sharers)
{
    OPEN(PART, parts);
    OPEN_EPILOGUE;
    OPEN(TotalAxis, axes);
    __local REAL shares[RUN][THREADS];
    const int me = get_local_id(0);
    long rest = ((long)get_group_id(0) * width + me % width) * RUN;
    const bool is_there = rest < size * RUN;
    long parts_at = 0, out_at = 0, bias_at = 0;
    for (int axis = 0; axis < rank; axis++) {
        const long outer = axis + 1 < rank ? rest / axes[axis].length : 0;
        const long index = rest - outer * axes[axis].length;
        parts_at += index * axes[axis].parts;
        out_at += index * axes[axis].out;
        bias_at += index * axes[axis].bias;
        rest = outer;
    }
    REAL sums[RUN] = {0}, lost[RUN] = {0}, values[RUN];
    if (is_there)
        for (int part = me / width; part < count; part += sharers) {
            LOAD_RUN(PART, values, parts + parts_at + part * step);
            UNROLL for (int i = 0; i < RUN; i++)
                if (IS_COMPENSATED)
                    add_compensated(sums + i, lost + i, values[i]);
                else
                    sums[i] += values[i];
        }
    UNROLL for (int i = 0; i < RUN; i++)
        shares[i][me] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me >= width || !is_there)
        return;
    for (int other = 1; other < sharers; other++)
        UNROLL for (int i = 0; i < RUN; i++)
            sums[i] += shares[i][me + other * width];
    // The epilogue, with vectors for its loads and stores.
    UNROLL for (int i = 0; i < RUN; i++)
        sums[i] = alpha * sums[i] + LOAD(T, bias, bias_at + (i ? i * axes->bias : 0));
    if (beta != 0) {
        LOAD_RUN(OUT, values, out + out_at);
        UNROLL for (int i = 0; i < RUN; i++)
            sums[i] += beta * values[i];
    }
    UNROLL for (int i = 0; i < RUN; i++)
        sums[i] = ACTIVATE(sums[i]);
    STORE_RUN(OUT, out + out_at, sums);
}
