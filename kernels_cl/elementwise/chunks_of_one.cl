// The CPU kernel for one array. Each work-item takes the next CHUNK elements.

#include "elementwise/terms.cl"
#include "elementwise/runs.cl"

KERNEL chunks_of_one(
    OPERANDS, NEST, const long length, const long height, const long total, const long streamed)
{
    OPEN_OPERANDS;
    OPEN(Axis, axes);
    const Context context = {dst, a, x, SCALE_OF(0), streamed};
    const Loops loops = {{dst_start, a_start, x_start}, {dst_step, a_step, x_step},
                         {dst_pitch, a_pitch, x_pitch}, length, height, rank, axes};
    const long start = (long)get_group_id(0) * CHUNK;
    apply_term(context, loops, start, min(start + CHUNK, total));
}
