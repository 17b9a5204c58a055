// Depthwise layers, in which a work-item sweeps down a few columns of a few channels.
// dualk.ops.convolution.planning.depthwise explains the words.
#include "convolution/epilogue.cl"

#define LINE_PIXELS ((PHASE + (COLUMNS - 1) * STRIDE_ACROSS + TAPS_ACROSS - 1) / SPREAD_ACROSS + 1)
#define PIXELS (ADVANCE * LINE_PIXELS)
#define SLOT (COLUMNS * LANES)
#define FILTER_ROW (TAPS_ACROSS * LANES)
#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)

// Its outputs, its pixels, and a flag for each of their columns that is outside the image.
typedef struct { int n, first, end, column, row, bottom, left, outside; } Place;

#define LOCATE(place, number)                                                                      \
    Place place;                                                                                   \
    const int line = (uint)(number) / places_across;                                               \
    place.n = (uint)line / stretches;                                                              \
    place.first = (line - place.n * stretches) * stretch - (top & (SPREAD - 1));                   \
    place.end = min(place.first + stretch, rows);                                                  \
    place.column = (number - line * places_across) * COLUMNS;                                      \
    place.row = (top + place.first * STRIDE) >> (SPREAD - 1);                                      \
    place.bottom = min(((top + (place.end - 1) * STRIDE + TAPS - 1) >> (SPREAD - 1)) + 1, height); \
    place.left = (left + place.column * STRIDE_ACROSS) >> (SPREAD_ACROSS - 1);                     \
    place.outside = 0;                                                                             \
    FOR(i, LINE_PIXELS) place.outside |= (place.left + i < 0 || place.left + i >= width) << i

#if defined(__NV_CL_C_VERSION) && CONVERTS_PAIRS
// TF32, F16 or BF16, in the numbers of matrices.cl.
#define ARITHMETIC (FORMAT(T) + 1)
#include "convolution/tensor_cores/matrices.cl"
#define LOAD_LANES(into, source, index, flags) load_words(into, (__global const Bits *)(source), index, LANES, flags)
#define NARROWED(low, high) narrowed(low, high, ARITHMETIC)
#else
#define PER_WORD (FORMAT(T) ? 2 : 1)
#define LOAD_LANES(into, source, index, flags)                                                     \
    FOR(k, WORDS) (into)[k] = flags ? 0 : LANES < PER_WORD ? ((__global const ushort *)(source))[index] : ((__global const uint *)(source + index))[k]
#endif

// Start to load some rows as they are stored. Those that are not from `low` to `high` are zeros.
INLINE void fetch(uint *into, const int rows, const int columns, __global const T *array, const int2 steps,
                  const int row, const int low, const int high, const int flags)
{
    FOR(i, rows) {
        const int absent = row + i >= low && row + i < high ? flags : -1;
        __global const T *const line = array + (row + i) * steps.x;
        FOR(j, columns) LOAD_LANES(into + (i * columns + j) * WORDS, line, j * steps.y, absent & 1 << j);
    }
}

INLINE void widen(float *values, const uint *loaded, const int count)
{
    FOR(i, count) FOR(lane, LANES) {
        const uint word = loaded[i * WORDS + lane / PER_WORD] >> 16 * (lane % PER_WORD);
        const ushort bits = word;
        values[i * LANES + lane] = FORMAT(T) == FORMAT_half ? vload_half(0, (const __private half *)&bits)
                                                            : as_float(word << 16 * (PER_WORD - 1));
    }
}

// All the products of a step with one slot's first `count` outputs.
INLINE void multiply(float *filters, float *slot, const float *values, const int number, const int count)
{
    FOR(i, ADVANCE) FOR(v, COLUMNS) FOR(s, TAPS_ACROSS) {
        const int r = i * SPREAD - (number - LAG) * STRIDE, position = PHASE + v * STRIDE_ACROSS + s;
        if (r >= 0 && r < TAPS && position % SPREAD_ACROSS == 0 && v < count) {
            const float *const pixel = values + (i * LINE_PIXELS + position / SPREAD_ACROSS) * LANES;
            float *const tap = filters + r * FILTER_ROW + s * LANES, *const output = slot + v * LANES;
            FOR(lane, LANES)
                if (IS_GRADIENT)
                    tap[lane] += pixel[lane] * output[lane];
                else
                    output[lane] += pixel[lane] * tap[lane];
        }
    }
}

// Drop the finished slots.
INLINE void shift(float *slots)
{
    FOR(i, SLOTS * SLOT) slots[i] = i < (SLOTS - ROWS) * SLOT ? slots[(i + ROWS * SLOT) % (SLOTS * SLOT)] : 0;
}

#if !IS_GRADIENT

INLINE void store_lanes(__global T *target, const float *values)
{
#if LANES == 1
    STORE(T, target, 0, values[0]);
#elif defined(NARROWED) && PER_WORD == 2
    *(__global uint *)target = NARROWED(values[0], values[1]);
#else
    STORE_VECTOR(T, LANES, target, JOIN(vload, LANES)(0, values));
#endif
}

// The forward pass and the input's gradient. The slots hold sums.
KERNEL depthwise(CORRELATION_PARAMETERS, ARGUMENTS)
{
    OPEN_CORRELATION;
    const uint me = get_global_id(0);
    const int number = me / vectors, channel = (me - number * vectors) * LANES;
    if (number >= places)
        return;
    LOCATE(place, number);
    __global const T *const pixels = image + (place.n * image_n + place.left * image_column + channel);
    __global T *const outputs = out + (place.n * grid_n + place.column * grid_column + channel);
    const int2 steps = (int2)(image_row, image_column);
    const int count = columns - place.column;
    uint loaded[PIXELS * WORDS];
    float values[PIXELS * LANES], filters[TAPS * FILTER_ROW], sums[SLOTS * SLOT], shifts[LANES];
    fetch(loaded, ADVANCE, LINE_PIXELS, pixels, steps, place.row, 0, place.bottom, place.outside);
    FOR(lane, LANES) {
        shifts[lane] = LOAD(T, bias, (channel + lane) * bias_channel);
        __global const T *const own = weights + (channel + lane) * filter_channel;
        FOR(r, TAPS) FOR(s, TAPS_ACROSS)
            filters[r * FILTER_ROW + s * LANES + lane] = LOAD(T, own, r * filter_r + s * filter_s);
    }
    FOR(i, SLOTS * SLOT) sums[i] = 0;
    for (int oldest = place.first - LAG; oldest < place.end; oldest += ROWS) {
        const bool has_pixels = place.row + ADVANCE > 0 && place.row < place.bottom;
        place.row += ADVANCE;
        widen(values, loaded, PIXELS);
        fetch(loaded, ADVANCE, LINE_PIXELS, pixels, steps, place.row, 0, place.bottom, place.outside);
        shift(sums);
        if (has_pixels) {
            FOR(slot, SLOTS) multiply(filters, sums + slot * SLOT, values, slot, COLUMNS);
        }
        FOR(slot, ROWS) {
            const int u = oldest + slot;
            if (u < max(place.first, 0) || u >= place.end)
                continue;
            __global T *const target = outputs + u * grid_row;
            float results[SLOT];
            FOR(i, SLOT) results[i] = alpha * sums[slot * SLOT + i] + shifts[i % LANES];
            if (beta != 0) {
                FOR(i, SLOT)
                    if (i / LANES < count)
                        results[i] += beta * LOAD(T, target, i / LANES * grid_column + i % LANES);
            }
            FOR(i, SLOT) results[i] = ACTIVATE(results[i]);
            FOR(v, COLUMNS)
                if (v < count)
                    store_lanes(target + v * grid_column, results + v * LANES);
        }
    }
}

#else

// A work-group gives a part of each sum of the filters' gradient. The slots hold the upstream gradient.
KERNEL depthwise(CORRELATION_PARAMETERS, ARGUMENTS)
{
    OPEN_CORRELATION;
    __local float exchange[FILTER_ROW][THREADS];
    const uint me = get_local_id(0), slabs = (vectors + slab - 1) / slab, sharers = THREADS / slab;
    const int part = (uint)get_group_id(0) / slabs, mine = me / slab, number = part * sharers + mine;
    const int vector = ((int)get_group_id(0) - part * slabs - mine) * slab + me, channel = vector * LANES;
    const bool is_there = mine < sharers && vector < vectors;
    float sums[TAPS * FILTER_ROW];
    FOR(i, TAPS * FILTER_ROW) sums[i] = 0;
    if (is_there && number < places) {
        LOCATE(place, number);
        __global const T *const pixels = image + (place.n * image_n + place.left * image_column + channel);
        __global const T *const upstream = weights + (place.n * grid_n + place.column * grid_column + channel);
        const int2 steps = (int2)(image_row, image_column), grid_steps = (int2)(grid_row, grid_column);
        const int count = IS_RAGGED ? min(columns - place.column, COLUMNS) : COLUMNS, lacking = -(1 << count);
        uint loaded[PIXELS * WORDS], coming[ROWS * COLUMNS * WORDS];
        float values[PIXELS * LANES], held[SLOTS * SLOT];
        FOR(i, SLOTS * SLOT) held[i] = 0;
        fetch(loaded, ADVANCE, LINE_PIXELS, pixels, steps, place.row, 0, place.bottom, place.outside);
        fetch(coming, ROWS, COLUMNS, upstream, grid_steps, place.first, place.first, place.end, lacking);
        for (int oldest = place.first - LAG; oldest < place.end && place.row < place.bottom; oldest += ROWS) {
            place.row += ADVANCE;
            shift(held);
            widen(values, loaded, PIXELS);
            widen(held + (SLOTS - ROWS) * SLOT, coming, ROWS * COLUMNS);
            fetch(loaded, ADVANCE, LINE_PIXELS, pixels, steps, place.row, 0, place.bottom, place.outside);
            fetch(coming, ROWS, COLUMNS, upstream, grid_steps, oldest + SLOTS, place.first, place.end, lacking);
            FOR(slot, SLOTS)
                if (place.row > 0 && oldest + slot >= place.first && oldest + slot < place.end)
                    multiply(sums, held + slot * SLOT, values, slot, count);
        }
    }
    // The work-items with the same channels take turns at adding up their sums.
    __global float *const parts = out + ((long)part * TAPS * filter_r + channel);
    FOR(r, TAPS) {
        FOR(i, FILTER_ROW) exchange[i][me] = sums[r * FILTER_ROW + i];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint item = is_there ? mine : FILTER_ROW; item < FILTER_ROW; item += sharers) {
            float total = 0;
            for (int other = 0; other < sharers; other++)
                total += exchange[item][me + (other - mine) * slab];
            parts[r * filter_r + item / LANES * filter_s + item % LANES] = total;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

#endif
