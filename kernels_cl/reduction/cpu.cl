// reduce for CPUs: a work-item does a whole part of a tile, 16 states at a time.
// A core reads several distant streams faster than one, so each step takes from several.
#include "reduction/steps.cl"

// Up to 16 elements, `stride` apart.
INLINE Elements gather(__global const ELEMENT *source, INTEGER stride, int count, LOADED neutral)
{
#define FOUR(ONE, first) ONE(first), ONE((first + 1)), ONE((first + 2)), ONE((first + 3))
#define SIXTEEN(ONE) (Elements)(FOUR(ONE, 0), FOUR(ONE, 4), FOUR(ONE, 8), FOUR(ONE, 12))
#define SURELY(index) LOAD(ELEMENT, source, (long)index * stride)
#define MAYBE(index) (index < count ? SURELY(index) : neutral)
    if (count < 16)
        return SIXTEEN(MAYBE);
    if (stride != 1)
        return SIXTEEN(SURELY);
    return LOAD_UNALIGNED(ELEMENT, 16, source);
}

#if defined(KERNEL_cpu_rows)
// The vectors of a run that start at `at`, `at + gap` and so on, before `stop`.
INLINE State fold(__global const ELEMENT *run, int at, int stop, int gap, INTEGER stride,
                  int length, LOADED neutral)
{
    State state = lift((Elements)neutral, (Tags)at);
    for (; at < stop; at += gap) {
        const Elements elements = gather(run + at * stride, stride, length - at, neutral);
        state = follow(state, lift(elements, IOTA + at));
    }
    return state;
}

// The vector lies along a run, and its states are merged at the end.
KERNEL reduce_cpu_rows(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const INTEGER stride = job->stride, end = min(part.first_output + job->tile, job->outputs);
    // A step reads WIDTH elements: a vector from each stream, or, if these were short, neighbours.
    const bool in_streams = part.length >= 64 * WIDTH;
    const int gap = in_streams ? (part.length + WIDTH - 1) / WIDTH * 16 : 16;
    const int hop = in_streams ? 16 : WIDTH, last = in_streams ? gap : part.length;
    for (INTEGER output = part.first_output; output < end; output++) {
        const Place row = locate(kept, output);
        State total = nothing;
        for (INTEGER run = part.first_run; run < part.end_run; run++) {
            const Place place = locate(outer, run);
            __global const ELEMENT *source = x + row.x + place.x + (long)part.start * stride;
            for (int first = 0; first < last; first += hop * DEPTH) {
                State state = nothing;
                for (int at = first; at < min(first + hop * DEPTH, last); at += hop) {
                    const int stop = min(at + WIDTH / 16 * gap, part.length);
                    state = merge(state, fold(source, at, stop, gap, stride, part.length, neutral));
                }
                if (HAS_POSITIONS)
                    state.tag = place.tag + (part.start + state.tag) * job->tag_stride;
                total = merge(total, state);
            }
        }
        MERGE_ELEMENTS(total);
        EMIT(output, row, total.value.s0, total.tag.s0);
    }
}

#elif defined(KERNEL_cpu_columns)
// The vector lies across outputs. Up to WIDTH of them take in DEPTH distant rows at a time.
KERNEL reduce_cpu_columns(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const Axis across = *kept;
    const INTEGER stride = job->stride, end = min(part.first_output + job->tile, job->outputs);
    const int gap = (part.length + DEPTH - 1) / DEPTH;
    VALUE totals[WIDTH];
    INTEGER total_tags[WIDTH];
    for (INTEGER output = part.first_output; output < end;) {
        const INTEGER in_line = across.length - output % across.length;
        const int count = min(min(end - output, in_line), (INTEGER)WIDTH);
        Place top = locate(kept, output);
        for (int vector = 0; 16 * vector < count; vector++) {
            vstore16(nothing.value, vector, totals);
            if (TAGGED)
                vstore16(nothing.tag, vector, total_tags);
        }
        for (INTEGER run = part.first_run; run < part.end_run; run++) {
            const Place place = locate(outer, run);
            __global const ELEMENT *corner = x + top.x + place.x + (long)part.start * stride;
            for (int first = 0; first < gap; first++)
                for (int vector = 0; 16 * vector < count; vector++) {
                    __global const ELEMENT *source = corner + 16 * vector * across.x;
                    const int left = count - 16 * vector;
                    State state = lift((Elements)neutral, (Tags)first);
                    for (int at = first; at < part.length; at += gap) {
                        const Elements row = gather(source + at * stride, across.x, left, neutral);
                        state = follow(state, lift(row, (Tags)at));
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
