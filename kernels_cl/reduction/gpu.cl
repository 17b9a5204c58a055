// The kernels of reduce for GPUs. In a step, a work-item loads DEPTH times WIDTH elements at once,
// folds them into one state by a tree, and merges that into its total. The lanes that share an
// output then merge their totals. The kernels differ in how work-items lie across memory.

#include "reduction/steps.cl"

#define CHUNK (DEPTH * WIDTH)
#define PER_LOAD (AS_VECTOR ? WIDTH : 1)

INLINE void load(LOADED *into, __global const ELEMENT *source, bool is_there, LOADED neutral)
{
#if AS_VECTOR
    union {
        JOIN(LOADED, WIDTH) vector;
        LOADED each[WIDTH];
    } loaded;
#if FORMAT(ELEMENT)
    // Widened under the condition, each vector would be waited for before the next is asked for.
    JOIN(ushort, WIDTH) bits = 0;
    if (is_there)
        bits = LOAD_VECTOR(ushort, WIDTH, source);
    loaded.vector = is_there ? WIDENED(ELEMENT, WIDTH, bits) : neutral;
#else
    loaded.vector = neutral;
    if (is_there)
        loaded.vector = LOAD_VECTOR(ELEMENT, WIDTH, source);
#endif
    UNROLL for (int index = 0; index < WIDTH; index++)
        into[index] = loaded.each[index];
#else
    *into = is_there ? LOAD(ELEMENT, source, 0) : neutral;
#endif
}

// The state of `count` elements, by a tree. Positions count from the first.
#define FOLD_CHUNK(result, elements, count, spacing) \
    { \
        State nodes[2 * count - 1]; \
        UNROLL for (int leaf = 0; leaf < count; leaf++) \
            nodes[leaf] = lift((elements)[leaf * spacing], leaf); \
        UNROLL for (int node = 0; node < count - 1; node++) \
            nodes[count + node] = follow(nodes[2 * node], nodes[2 * node + 1]); \
        result = nodes[2 * count - 2]; \
    }

#if defined(KERNEL_rows)
// Neighbouring lanes read a dense run as aligned vectors, and its two edges one by one.
KERNEL reduce_rows(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const int me = get_local_id(0), lanes = job->lanes, lane = me & (lanes - 1);
    const INTEGER output = part.first_output + (me >> (31 - clz(lanes)));
    const bool is_busy = output < job->outputs;
    const Place row = locate(kept, is_busy ? output : 0);
    State total[1] = {nothing};
    for (INTEGER run = part.first_run; run < part.end_run && is_busy; run++) {
        const Place place = locate(outer, run);
        const INTEGER offset = row.x + place.x + part.start;
        const int head = min((int)(-(job->misalignment + offset) & (WIDTH - 1)), part.length);
        const int body = (part.length - head) & -WIDTH;
        // A lane asks for its first element of the edges now, so as to wait only once.
        int edge = lane < head ? lane : lane + body;
        LOADED on_edge = edge < part.length ? LOAD(ELEMENT, x, offset + edge) : neutral;
        State state = nothing, found;
        for (int at = lane * WIDTH; at < body; at += lanes * CHUNK) {
            LOADED elements[CHUNK];
            UNROLL for (int each = 0; each < DEPTH; each++) {
                const int vector = at + each * lanes * WIDTH;
                load(elements + each * WIDTH, x + (offset + head + vector), vector < body, neutral);
            }
            FOLD_CHUNK(found, elements, CHUNK, 1);
            if (HAS_POSITIONS)
                found.tag = head + at + (found.tag & -WIDTH) * lanes + (found.tag & (WIDTH - 1));
            state = merge(state, found);
        }
        while (edge < part.length) {
            state = merge(state, lift(on_edge, edge));
            edge += lanes + (edge < head && head <= edge + lanes ? body : 0);
            on_edge = edge < part.length ? LOAD(ELEMENT, x, offset + edge) : neutral;
        }
        if (HAS_POSITIONS)
            state.tag = place.tag + (part.start + state.tag) * job->tag_stride;
        total[0] = merge(total[0], state);
    }
    MERGE_LANES(total, 1, 1);
    if (lane == 0 && is_busy) {
        EMIT(output, row, total[0].value, total[0].tag);
    }
}

#elif defined(KERNEL_columns)
// Neighbouring work-items take neighbouring outputs, and walk down runs of any stride.
// Each has WIDTH outputs: a vector of them, or else ones that lie a row of work-items apart.
KERNEL reduce_columns(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    const int me = get_local_id(0), lanes = job->lanes, across = (uint)job->tile / WIDTH;
    const int lane = (uint)me / across, spacing = AS_VECTOR ? 1 : across;
    const INTEGER output = part.first_output + (me - lane * across) * PER_LOAD;
    const bool is_busy = lane < lanes && output < job->outputs;
    State totals[WIDTH];
    INTEGER tops[WIDTH];
    UNROLL for (int column = 0; column < WIDTH; column++) {
        totals[column] = nothing;
        // A work-item that has fewer outputs than it could reads its first one again.
        tops[column] = column ? tops[0] : 0;
        if (column % PER_LOAD == 0 && output + column * spacing < job->outputs)
            tops[column] = locate(kept, output + column * spacing).x;
    }
    const int my_length = (uint)(part.length + lanes - 1 - lane) / lanes;
    const INTEGER stride = job->stride, tag_stride = job->tag_stride;
    for (INTEGER run = part.first_run; run < part.end_run && is_busy; run++) {
        const Place place = locate(outer, run);
        // Unsigned, since it may wrap around past the end of the run.
        JOIN(u, INTEGER) offset = place.x + (JOIN(u, INTEGER))(part.start + lane) * stride;
        for (int at = lane, left = my_length; left > 0; at += lanes * DEPTH, left -= DEPTH) {
            LOADED elements[CHUNK];
            UNROLL for (int each = 0; each < DEPTH; each++, offset += lanes * stride)
                UNROLL for (int column = 0; column < WIDTH; column += PER_LOAD) {
                    __global const ELEMENT *source = x + (INTEGER)(tops[column] + offset);
                    load(elements + each * WIDTH + column, source, each < left, neutral);
                }
            UNROLL for (int column = 0; column < WIDTH; column++) {
                State found;
                FOLD_CHUNK(found, elements + column, DEPTH, WIDTH);
                if (HAS_POSITIONS)
                    found.tag = place.tag + (part.start + at + found.tag * lanes) * tag_stride;
                totals[column] = merge(totals[column], found);
            }
        }
    }
    MERGE_LANES(totals, WIDTH, across);
    UNROLL for (int column = 0; column < WIDTH; column++) {
        const INTEGER number = output + column * spacing;
        if (lane == 0 && number < job->outputs) {
            const Place place = locate(kept, number);
            EMIT(number, place, totals[column].value, totals[column].tag);
        }
    }
}

#elif defined(KERNEL_packed)
// A group copies many short, adjacent slabs to local memory, where a work-item reduces each run.
KERNEL reduce_packed(POINTER(ELEMENT, x), PARAMETERS)
{
    OPEN(const ELEMENT, x);
    OPEN_PARAMETERS;
    __local LOADED staged[THREADS * CHUNK + THREADS * CHUNK / 32];
    const INTEGER first = (INTEGER)get_group_id(0) * job->tile, terms = job->terms;
    const int me = get_local_id(0), length = job->length, inner = job->stride, slab = length * inner;
    const int count = min(job->tile, job->outputs - first), size = count * length;
    // A gap after every 32 elements spreads slabs over the banks, unless it makes them 32 long.
    const int gap_shift = slab % 32 == 31 ? 30 : 5;
#define STAGED(at) staged[(at) + ((at) >> gap_shift)]
    __global const ELEMENT *const source = x + first * length;
    LOADED elements[CHUNK];
    UNROLL for (int each = 0, at = me * WIDTH; each < DEPTH; each++, at += THREADS * WIDTH)
        load(elements + each * WIDTH, source + at, at + WIDTH <= size, neutral);
    UNROLL for (int each = 0, at = me * WIDTH; each < DEPTH; each++, at += THREADS * WIDTH) {
        UNROLL for (int lane = 0; lane < WIDTH; lane++)
            (&STAGED(at))[lane] = elements[each * WIDTH + lane];
        if (AS_VECTOR && at + WIDTH > size)
            for (int rest = at; rest < size; rest++)
                STAGED(rest) = LOAD(ELEMENT, source, rest);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const INTEGER inner_step = kept->out, slab_step = kept[job->kept_rank - 1].out;
    const INTEGER first_row = (INTEGER)get_group_id(0) * ((uint)job->tile / inner);
    for (int output = me; output < count; output += THREADS) {
        const int row = inner == 1 ? output : (uint)output / inner, within = output - row * inner;
        State state = lift(STAGED(row * slab + within), 0);
        for (int index = 1, at = row * slab + within + inner; index < length; index++, at += inner)
            state = follow(state, lift(STAGED(at), index));
        const INTEGER place = (first_row + row) * slab_step + within * inner_step;
        STORE(RESULT, out, place, FINISH(state.value, state.tag, terms));
    }
}

#elif defined(KERNEL_merge)
// Merges the states that an earlier launch stored; its outputs lie `spacing` apart.
KERNEL reduce_merge(
    POINTER(VALUE, given), POINTER(INTEGER, given_tags), INTEGER spacing, PARAMETERS)
{
    OPEN(const VALUE, given);
    OPEN(const INTEGER, given_tags);
    OPEN_PARAMETERS;
    const int me = get_local_id(0), lanes = job->lanes, across = job->tile;
    const int lane = (uint)me / across;
    const INTEGER output = part.first_output + me - lane * across, stride = job->stride;
    const bool is_busy = lane < lanes && output < job->outputs;
    State total[1] = {nothing};
    for (int at = lane; at < part.length && is_busy; at += lanes * DEPTH) {
        State found[DEPTH], state = nothing;
        UNROLL for (int each = 0; each < DEPTH; each++) {
            found[each] = nothing;
            if (at + each * lanes < part.length) {
                const INTEGER slot = output * spacing + (part.start + at + each * lanes) * stride;
                found[each] = state_of(given[slot], TAGGED ? given_tags[slot] : 0);
            }
        }
        UNROLL for (int each = 0; each < DEPTH; each++)
            state = merge(state, found[each]);
        total[0] = merge(total[0], state);
    }
    MERGE_LANES(total, 1, across);
    if (lane == 0 && is_busy) {
        const Place place = locate(kept, output);
        EMIT(output, place, total[0].value, total[0].tag);
    }
}
#endif
