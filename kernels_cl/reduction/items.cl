// The kernels of the general reduction. dualk/ops/reduction/planning/items.py explains their table.
// EACH_INPUT(ARRAY, SCALAR) calls one of two macros for each input, with its name, its type, the type
// that it is read as, and its column among the arrays. `compute` is the program.
#include "reduction/states.cl"

RECORD(ItemJob, INTEGER);

// An offset in each array, and then one in out or among the positions; or the strides of those.
typedef struct {
    INTEGER of[ARRAYS + 1];
} Offsets;

// An axis is its length, and then those strides. It is no struct, since Mesa's compiler miscounts
// when it steps through those behind a cast.
#define AXIS_SIZE (ARRAYS + 2)
typedef __global const INTEGER *Axis;

INLINE Offsets advance(Offsets offsets, Axis axis, INTEGER number)
{
    for (; number > 0; axis += AXIS_SIZE) {
        const INTEGER beyond = number < axis[0] ? 0 : (JOIN(u, INTEGER))number / axis[0];
        UNROLL for (int each = 0; each <= ARRAYS; each++)
            offsets.of[each] += (number - beyond * axis[0]) * axis[1 + each];
        number = beyond;
    }
    return offsets;
}

#define NOTHING(name, T, READ, column)
#define ARRAY_PARAMETER(name, T, READ, column) POINTER(T, name),
#define SCALAR_PARAMETER(name, T, READ, column) const READ name,
#define OPEN_ARRAY(name, T, READ, column) OPEN(const T, name);
#define ARRAY_VALUE(name, T, READ, column) name##_values[each],
#define SCALAR_VALUE(name, T, READ, column) (MANY(READ))name,

// Declares `state`, from the values that were read for `each`.
#if OF_STATES
#define MAKE_STATE(position) \
    const State state = state_of(in0_values[each], GIVEN_TAGS)
#else
#define MAKE_STATE(position) \
    Elements element; \
    compute(EACH_INPUT(ARRAY_VALUE, SCALAR_VALUE) &element); \
    const State state = lift(element, position)
#endif

#define EMIT(output, offset, value, tag) \
    if (job->parts == 1) { \
        STORE(RESULT, out, offset, FINISH(value, tag, job->terms)); \
    } else { \
        values[job->first_state + (output) * job->parts + part] = (value); \
        if (TAGGED) \
            tags[job->first_state + (output) * job->parts + part] = (tag); \
    }

// Declares `here` and `at`: where a step's run starts, and the first element of it that it takes.
#define FIND_STEP(step) \
    const INTEGER which_run = step < steps_in_run ? 0 : (JOIN(u, INTEGER))step / steps_in_run; \
    Offsets here = row; \
    here.of[ARRAYS] = 0; \
    here = advance(here, run + AXIS_SIZE, which_run); \
    const INTEGER at = (step - which_run * steps_in_run) * lanes * DEPTH

KERNEL reduce_items(EACH_INPUT(ARRAY_PARAMETER, SCALAR_PARAMETER) POINTER(INTEGER, jobs),
                    POINTER(int, owners), int job_size, int kept_rank, LOADED neutral,
                    POINTER(RESULT, out), POINTER(VALUE, values), POINTER(INTEGER, tags))
{
    EACH_INPUT(OPEN_ARRAY, NOTHING)
    OPEN(const INTEGER, jobs);
    OPEN(const int, owners);
    OPEN(RESULT, out);
    OPEN(VALUE, values);
    OPEN(INTEGER, tags);
    const long first_field = job_size ? (long)owners[get_group_id(0)] * job_size : 0;
    __global const ItemJob *const job = (__global const ItemJob *)(jobs + first_field);
    __global const INTEGER *const starts = jobs + first_field + sizeof(ItemJob) / sizeof(INTEGER);
    const Axis kept = starts + ARRAYS, run = kept + kept_rank * AXIS_SIZE;
    const uint number = get_group_id(0) - job->first_group, part = number / (uint)job->tiles;
    const int lanes = job->lanes;
    const INTEGER first_output = (INTEGER)(number - part * job->tiles) * job->tile;
    const INTEGER first_step = (INTEGER)part * job->steps_in_part, steps_in_run = job->steps_in_run;
    const INTEGER end_step = min(first_step + job->steps_in_part, job->steps), length = run[0];
    const State nothing = lift((Elements)neutral, (Tags)0);
    Offsets corner, strides;
    UNROLL for (int each = 0; each <= ARRAYS; each++) {
        corner.of[each] = each < ARRAYS ? starts[each] : job->out;
        strides.of[each] = run[1 + each];
    }

#if !FOR_CPU
    // A work-item loads a chunk of each input at once, runs the program on each element, and folds
    // the values by a tree. The lanes that share an output then merge their totals.
    const int me = get_local_id(0), spacing = job->spacing;
    const int lane = (me >> (31 - clz(spacing))) & (lanes - 1);
    const INTEGER output = first_output + (spacing > 1 ? me & (spacing - 1) : me >> (31 - clz(lanes)));
    const bool is_busy = output < job->outputs;
    const Offsets row = advance(corner, kept, is_busy ? output : 0);
    State total[1] = {nothing};
    for (INTEGER step = first_step; step < end_step && is_busy; step++) {
        FIND_STEP(step) + lane;
        // Past the end, the first element is read again, which needs no branch.
#define LOAD_CHUNK(name, T, READ, column) \
    READ name##_values[DEPTH]; \
    UNROLL for (int each = 0; each < DEPTH; each++) { \
        const INTEGER place = at + each * lanes < length ? at + each * lanes : 0; \
        name##_values[each] = LOAD(T, name, here.of[column] + place * strides.of[column]); \
    }
        EACH_INPUT(LOAD_CHUNK, NOTHING)
        State nodes[2 * DEPTH - 1];
        UNROLL for (int each = 0; each < DEPTH; each++) {
            const bool is_there = at + each * lanes < length;
            MAKE_STATE(here.of[ARRAYS] + (is_there ? at + each * lanes : 0) * strides.of[ARRAYS]);
            nodes[each] = choose(is_there, nothing, state);
        }
        UNROLL for (int node = 0; node < DEPTH - 1; node++)
            nodes[DEPTH + node] = merge(nodes[2 * node], nodes[2 * node + 1]);
        total[0] = merge(total[0], nodes[2 * DEPTH - 2]);
    }
    MERGE_LANES(total, 1, spacing);
    if (lane == 0 && is_busy) {
        EMIT(output, row.of[ARRAYS], total[0].value, total[0].tag);
    }

#else
    // A vector lies along the run; or, if an output has one lane, across neighbouring outputs.
    const bool is_across = lanes == 1;
    const INTEGER end_output = min(first_output + job->tile, job->outputs);
    Offsets hops = strides;
    UNROLL for (int each = 0; each <= ARRAYS; each++)
        hops.of[each] = !is_across ? strides.of[each] : each < ARRAYS ? kept[1 + each] : 0;
    for (INTEGER output = first_output; output < end_output;) {
        const INTEGER in_line = is_across ? kept[0] - output % kept[0] : 1;
        const int outputs = min(min(end_output - output, in_line), (INTEGER)16);
        const Offsets row = advance(corner, kept, output);
        State total = nothing;
        for (INTEGER step = first_step; step < end_step; step++) {
            FIND_STEP(step);
            State sum = nothing;
            for (INTEGER place = at; place < min(at + lanes * DEPTH, length); place += lanes) {
                const int count = is_across ? outputs : min(length - place, (INTEGER)16), each = 0;
#define GATHER(name, T, READ, column) \
    MANY(READ) name##_values[1]; \
    { \
        __global const T *source = name + (here.of[column] + place * strides.of[column]); \
        if (count == 16 && hops.of[column] == 1) { \
            name##_values[0] = LOAD_UNALIGNED(T, 16, source); \
        } else if (hops.of[column] == 0) { \
            name##_values[0] = LOAD(T, source, 0); \
        } else { \
            READ singles[16]; \
            UNROLL for (int lane = 0; lane < 16; lane++) \
                singles[lane] = LOAD(T, source, (lane < count ? lane : 0) * hops.of[column]); \
            name##_values[0] = vload16(0, singles); \
        } \
    }
                EACH_INPUT(GATHER, NOTHING)
                const Tags is_there = IOTA < (Tags)count;
                const INTEGER position = here.of[ARRAYS] + place * strides.of[ARRAYS];
                MAKE_STATE(position + (IOTA & is_there) * hops.of[ARRAYS]);
                sum = merge(sum, choose(CONVERT(MASK, is_there), nothing, state));
            }
            total = merge(total, sum);
        }
        if (!is_across) {
            MERGE_ELEMENTS(total);
        }
        VALUE totals[16];
        INTEGER total_tags[16];
        vstore16(total.value, 0, totals);
        vstore16(total.tag, 0, total_tags);
        for (int each = 0; each < outputs; each++, output++) {
            const INTEGER offset = row.of[ARRAYS] + each * kept[1 + ARRAYS];
            EMIT(output, offset, totals[each], total_tags[each]);
        }
    }
#endif
}
