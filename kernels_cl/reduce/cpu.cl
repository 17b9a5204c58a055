// reduce for CPUs: a work-item does a whole part of a tile, 16 states at a time.
#include "reduce/steps.cl"

#define IOTA ((Tags)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

// Up to 16 elements, `stride` apart.
INLINE Elements gather(__global const ELEMENT *source, INTEGER stride, int count, LOADED neutral)
{
    if (count >= 16 && stride == 1)
        return LOAD_UNALIGNED(ELEMENT, 16, source);
#define ONE(index) (index < count ? LOAD(ELEMENT, source, (long)index * stride) : neutral)
#define FOUR(first) ONE(first), ONE((first + 1)), ONE((first + 2)), ONE((first + 3))
    return (Elements)(FOUR(0), FOUR(4), FOUR(8), FOUR(12));
}

#if defined(KERNEL_cpu_rows)
#define MERGE_WITH(lanes) total = merge(total, state_of(total.value.lanes, total.tag.lanes))

// The vector lies along a run, and its states are merged at the end.
KERNEL reduce_cpu_rows(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const INTEGER stride = job->stride, end = min(part.first_output + job->tile, job->outputs);
    for (INTEGER output = part.first_output; output < end; output++) {
        const Place row = locate(kept, output);
        State total = nothing;
        for (INTEGER run = part.first_run; run < part.end_run; run++) {
            const Place place = locate(outer, run);
            __global const ELEMENT *source = x + row.x + place.x + (long)part.start * stride;
            for (int first = 0; first < part.length; first += 16 * DEPTH) {
                State state = lift((Elements)neutral, (Tags)first);
                for (int at = first; at < min(first + 16 * DEPTH, part.length); at += 16) {
                    const int left = part.length - at;
                    const Elements elements = gather(source + at * stride, stride, left, neutral);
                    state = follow(state, lift(elements, IOTA + at));
                }
                if (HAS_POSITIONS)
                    state.tag = place.tag + (part.start + state.tag) * job->tag_stride;
                total = merge(total, state);
            }
        }
        MERGE_WITH(s89abcdef01234567);
        MERGE_WITH(s45670123cdef89ab);
        MERGE_WITH(s23016745ab89efcd);
        MERGE_WITH(s1032547698badcfe);
        EMIT(output, row, total.value.s0, total.tag.s0);
    }
}

#elif defined(KERNEL_cpu_columns)
// The vector lies across outputs. Up to WIDTH of them go down DEPTH rows together, so that memory
// is read in long lines.
KERNEL reduce_cpu_columns(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const Axis across = *kept;
    const INTEGER stride = job->stride, end = min(part.first_output + job->tile, job->outputs);
    VALUE totals[WIDTH];
    INTEGER total_tags[WIDTH];
    for (INTEGER output = part.first_output; output < end;) {
        const int count = min(min(end - output, across.length - output % across.length), (INTEGER)WIDTH);
        Place top = locate(kept, output);
        for (int vector = 0; 16 * vector < count; vector++) {
            vstore16(nothing.value, vector, totals);
            if (TAGGED)
                vstore16(nothing.tag, vector, total_tags);
        }
        for (INTEGER run = part.first_run; run < part.end_run; run++) {
            const Place place = locate(outer, run);
            __global const ELEMENT *corner = x + top.x + place.x + (long)part.start * stride;
            for (int first = 0; first < part.length; first += DEPTH)
                for (int vector = 0; 16 * vector < count; vector++) {
                    __global const ELEMENT *source = corner + 16 * vector * across.x;
                    const int left = count - 16 * vector;
                    State state = lift((Elements)neutral, (Tags)first);
                    for (int at = first; at < min(first + DEPTH, part.length); at++) {
                        const Elements elements = gather(source + at * stride, across.x, left, neutral);
                        state = follow(state, lift(elements, (Tags)at));
                    }
                    if (HAS_POSITIONS)
                        state.tag = place.tag + (part.start + state.tag) * job->tag_stride;
                    const Tags tag = TAGGED ? vload16(vector, total_tags) : (Tags)0;
                    state = merge(state_of(vload16(vector, totals), tag), state);
                    vstore16(state.value, vector, totals);
                    if (TAGGED)
                        vstore16(state.tag, vector, total_tags);
                }
        }
        for (int column = 0; column < count; column++, output++) {
            EMIT(output, top, totals[column], TAGGED ? total_tags[column] : 0);
            top.out += across.out;
            top.tag += across.tag;
        }
    }
}
#endif
