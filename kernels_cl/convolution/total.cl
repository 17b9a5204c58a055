// The kernel that adds up the parts of sums, and applies the epilogue. A work-group takes `width`
// runs of neighbouring sums, and `sharers` work-items take turns at the parts of each.
#include "convolution/epilogue.cl"
#include "convolution/summation.cl"

RECORD(TotalAxis, long);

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
    REAL sums[RUN] = {0}, lost[RUN] = {0};
    if (is_there)
        for (int part = me / width; part < count; part += sharers)
            UNROLL for (int i = 0; i < RUN; i++) {
                const REAL value = LOAD(PART, parts, parts_at + part * step + i);
                if (IS_COMPENSATED)
                    add_compensated(sums + i, lost + i, value);
                else
                    sums[i] += value;
            }
    UNROLL for (int i = 0; i < RUN; i++)
        shares[i][me] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me >= width || !is_there)
        return;
    for (int other = 1; other < sharers; other++)
        UNROLL for (int i = 0; i < RUN; i++)
            sums[i] += shares[i][me + other * width];
    UNROLL for (int i = 0; i < RUN; i++) {
        const long out_step = i ? axes->out : 0, bias_step = i ? axes->bias : 0;
        const REAL shift = LOAD(T, bias, bias_at + i * bias_step);
        finish(out + out_at + i * out_step, sums[i], alpha, beta, shift);
    }
}
