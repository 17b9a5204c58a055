// The kernel of a fused function, for GPUs and CPUs: a work-item takes slots of WIDTH elements, and
// passes each to `compute` as vectors. dualk.ops.fused.planning explains the loops and the macros.
//
// INPUTS and OUTPUTS apply a macro to each operand: its name, its element type T, the type V that
// an element is read as, its access, and its column in the nest.

RECORD(Group, INDEX);
RECORD(Piece, INDEX);

#define NEST_SIZE (RANK * (1 + ARRAYS))
#define LENGTH(axis) nest[(axis) * (1 + ARRAYS)]
#define STRIDE(axis, column) nest[(axis) * (1 + ARRAYS) + 1 + (column)]
#define QUOTIENT(dividend, divisor) ((JOIN(u, INDEX))(dividend) / (JOIN(u, INDEX))(divisor))

#if WIDTH == 1
#define VALUES(V) V
#define FROM_LANES(lanes) lanes[0]
#define TO_LANES(values, lanes) lanes[0] = values
#else
#define VALUES(V) JOIN(V, WIDTH)
#define FROM_LANES(lanes) JOIN(vload, WIDTH)(0, lanes)
#define TO_LANES(values, lanes) JOIN(vstore, WIDTH)(values, 0, lanes)
#endif

// A CPU's vectors need no alignment, and the planner has seen to a GPU's.
#if THREADS == 1
#define LOAD_SLOT(T, p) LOAD_UNALIGNED(T, WIDTH, p)
#define STORE_SLOT(T, p, values) STORE_UNALIGNED(T, WIDTH, p, values)
#else
#define LOAD_SLOT(T, p) LOAD_VECTOR(T, WIDTH, p)
#define STORE_SLOT(T, p, values) STORE_VECTOR(T, WIDTH, p, values)
#endif

// Each of these is `text` for operands of some accesses, and nothing for the others.
#define IF_ARRAY_ARGUMENT(text)
#define IF_ARRAY_REPEATED(text) text
#define IF_ARRAY_VECTOR(text) text
#define IF_ARRAY_STRIDED(text) text
#define IF_VECTOR_ARGUMENT(text)
#define IF_VECTOR_REPEATED(text)
#define IF_VECTOR_VECTOR(text) text
#define IF_VECTOR_STRIDED(text)

#define PARAMETER(name, T, V, access, column) PARAMETER_##access(name, T, V),
#define PARAMETER_ARGUMENT(name, T, V) const V name
#define PARAMETER_REPEATED(name, T, V) POINTER(T, name)
#define PARAMETER_VECTOR(name, T, V) POINTER(T, name)
#define PARAMETER_STRIDED(name, T, V) POINTER(T, name)
#define OPEN_ARRAY(name, T, V, access, column) IF_ARRAY_##access(OPEN(T, name);)

#define DECLARE(name, T, V, access, column) \
    VALUES(V) name##_values;                \
    IF_ARRAY_##access(__global T *const name##_slot = name + START(column) + offset_of(nest, places, column);)

// Past the end of a line, the slot's first element is read again, which needs no branch.
#define GATHER(name, T, V, column)                                                                \
    {                                                                                             \
        V lanes[WIDTH];                                                                           \
        EACH_LANE lanes[lane] = LOAD(T, name##_slot, (lane * hop < room ? lane * hop : 0) * STRIDE(0, column)); \
        name##_values = FROM_LANES(lanes);                                                        \
    }
#define SCATTER(name, T, V, column)                                                               \
    {                                                                                             \
        V lanes[WIDTH];                                                                           \
        TO_LANES(name##_values, lanes);                                                           \
        EACH_LANE if (lane * hop < room) STORE(T, name##_slot, lane * hop * STRIDE(0, column), lanes[lane]); \
    }
#define EACH_LANE for (int lane = 0; lane < WIDTH; lane++)

#define READ(name, T, V, access, column) READ_##access(name, T, V, column)
#define READ_ARGUMENT(name, T, V, column) name##_values = name;
#define READ_REPEATED(name, T, V, column) name##_values = LOAD(T, name##_slot, 0);
#define READ_VECTOR(name, T, V, column)
#define READ_STRIDED GATHER
#define READ_WHOLE(name, T, V, access, column) IF_VECTOR_##access(name##_values = LOAD_SLOT(T, name##_slot);)
#define READ_END(name, T, V, access, column) IF_VECTOR_##access(GATHER(name, T, V, column))

#define WRITE(name, T, V, access, column) WRITE_##access(name, T, V, column)
#define WRITE_VECTOR(name, T, V, column)
#define WRITE_STRIDED SCATTER
#define WRITE_WHOLE(name, T, V, access, column) IF_VECTOR_##access(STORE_SLOT(T, name##_slot, name##_values);)
#define WRITE_END(name, T, V, access, column) IF_VECTOR_##access(SCATTER(name, T, V, column))

// Finds the place of a slot's first element along each axis. At its edges, a tile has slots to spare.
INLINE bool locate(const INDEX *nest, const INDEX slots, const INDEX slot, INDEX *places)
{
#if TILE_SLOTS
    const INDEX across = QUOTIENT(slots + TILE_SLOTS - 1, TILE_SLOTS);
    const INDEX tile = QUOTIENT(slot, TILE_SLOTS * TILE_LINES), band = QUOTIENT(tile, across);
    const INDEX column = (tile - band * across) * TILE_SLOTS + (slot & (TILE_SLOTS - 1));
    INDEX count = band * TILE_LINES + (QUOTIENT(slot, TILE_SLOTS) & (TILE_LINES - 1));
#else
    INDEX count = RANK > 1 ? QUOTIENT(slot, slots) : 0;
    const INDEX column = slot - count * slots;
#endif
    places[0] = INTERLEAVED ? column : column * WIDTH;
    UNROLL for (int axis = 1; axis < RANK; axis++) {
        const INDEX rounds = axis < RANK - 1 ? QUOTIENT(count, LENGTH(axis)) : 0;
        places[axis] = count - rounds * LENGTH(axis);
        count = rounds;
    }
    return !TILE_SLOTS || (column < slots && places[RANK - 1] < LENGTH(RANK - 1));
}

INLINE INDEX offset_of(const INDEX *nest, const INDEX *places, const int column)
{
    INDEX offset = 0;
    UNROLL for (int axis = 0; axis < RANK; axis++)
        offset += places[axis] * STRIDE(axis, column);
    return offset;
}

#if PASSES
#define LOOPS NEST_PARAMETERS, const INDEX total
#define START(column) 0
#else
#define LOOPS POINTER(Group, groups), POINTER(Piece, pieces), POINTER(long, items)
#define START(column) starts[column]
#endif

KERNEL fused(INPUTS(PARAMETER) OUTPUTS(PARAMETER) LOOPS)
{
    INPUTS(OPEN_ARRAY) OUTPUTS(OPEN_ARRAY)
    const INDEX thread = get_local_id(0);
#if PASSES
    {
        const INDEX nest[] = {NEST_ARGUMENTS};
        const INDEX team = THREADS, start = (INDEX)get_group_id(0) * (PASSES * THREADS);
        const INDEX stop = min(total, start + PASSES * THREADS);
#else
    OPEN(Group, groups); OPEN(Piece, pieces); OPEN(long, items);
    const Group mine = groups[get_group_id(0)];
    const INDEX team = 1 << mine.team_shift, teams = THREADS >> mine.team_shift;
    for (INDEX number = mine.first + (thread >> mine.team_shift); number < mine.end; number += teams) {
        const INDEX start = pieces[number].start, stop = pieces[number].stop;
        __global const long *const item = items + (long)pieces[number].item * (ARRAYS + NEST_SIZE);
        long starts[ARRAYS];
        INDEX nest[NEST_SIZE];
        UNROLL for (int column = 0; column < ARRAYS; column++)
            starts[column] = item[column];
        UNROLL for (int field = 0; field < NEST_SIZE; field++)
            nest[field] = item[ARRAYS + field];
#endif
        const INDEX slots = QUOTIENT(LENGTH(0) + WIDTH - 1, WIDTH), hop = INTERLEAVED ? slots : 1;
        _Pragma("unroll 1") for (INDEX slot = start + (thread & (team - 1)); slot < stop; slot += team) {
            INDEX places[RANK];
            if (!locate(nest, slots, slot, places))
                continue;
            const INDEX room = LENGTH(0) - places[0];
            INPUTS(DECLARE) OUTPUTS(DECLARE)
            INPUTS(READ)
            if (room >= WIDTH) {
                INPUTS(READ_WHOLE)
            } else {
                INPUTS(READ_END)
            }
            compute(COMPUTE_ARGUMENTS);
            OUTPUTS(WRITE)
            if (room >= WIDTH) {
                OUTPUTS(WRITE_WHOLE)
            } else {
                OUTPUTS(WRITE_END)
            }
            if (PASSES == 1)
                break;
        }
    }
}
