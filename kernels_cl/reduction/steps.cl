// What the kernels of reduce have in common: finding their work, and handing in their states.
// dualk/ops/reduction/planning/contract.py explains the words.
#include "reduction/states.cl"

RECORD(Job, INTEGER);
RECORD(Axis, INTEGER);

// The last parameters of every kernel.
#define PARAMETERS \
    POINTER(Job, job), LOADED neutral, POINTER(RESULT, out), POINTER(VALUE, values), \
        POINTER(INTEGER, tags)
#define OPEN_PARAMETERS \
    OPEN(const Job, job); \
    OPEN(RESULT, out); \
    OPEN(VALUE, values); \
    OPEN(INTEGER, tags); \
    __global const Axis *const kept = (__global const Axis *)(job + 1); \
    __global const Axis *const outer = kept + job->kept_rank; \
    const Part part = find_part(job); \
    const State nothing = lift((Elements)neutral, (Tags)0)

// Finishes a state into `out`, or stores it for the next launch.
#define EMIT(output, place, value, state_tag) \
    if (job->is_last) { \
        STORE(RESULT, out, (place).out, FINISH(value, state_tag, job->terms)); \
    } else { \
        values[part.number * job->outputs + (output)] = (value); \
        if (TAGGED) \
            tags[part.number * job->outputs + (output)] = (state_tag) + (place).tag; \
    }

typedef struct {
    INTEGER x, out, tag;
} Place;

INLINE Place advance(Place from, __global const Axis *axis, INTEGER steps)
{
    const Place to = {
        from.x + steps * axis->x, from.out + steps * axis->out, from.tag + steps * axis->tag};
    return to;
}

INLINE Place locate(__global const Axis *axis, INTEGER number)
{
    Place place = {0, 0, 0};
    for (; number >= axis->length; axis++) {
        const INTEGER beyond = (JOIN(u, INTEGER))number / axis->length;
        place = advance(place, axis, number - beyond * axis->length);
        number = beyond;
    }
    return advance(place, axis, number);
}

// One group's work.
typedef struct {
    INTEGER number, first_output, first_run, end_run, start;
    int length, unused;  // Padded by hand, as State is.
} Part;

INLINE Part find_part(__global const Job *job)
{
    const uint group = get_group_id(0), tiles = job->tiles;
    const uint number = group < tiles ? 0 : group / tiles;
    const uint block = group < tiles ? 0 : number / (uint)job->pieces;
    Part part;
    part.number = number;
    part.first_output = (INTEGER)(group - number * tiles) * job->tile;
    part.first_run = (INTEGER)block * job->runs_in_part;
    part.end_run = min(part.first_run + job->runs_in_part, job->runs);
    part.start = (INTEGER)(number - block * job->pieces) * job->piece;
    part.length = min(job->piece, job->length - part.start);
    return part;
}
