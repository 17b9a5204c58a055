// A tile of the implicit matrix product on NVIDIA's tensor cores: see docs/tensor_cores.md.
// While one step is multiplied, the next step's rows are on their way to registers, and later
// steps' columns to local memory. Each such stage also brings the next step's table entries.
#include "convolution/entry.cl"
#include "convolution/epilogue.cl"
#include "convolution/matrices.cl"

#define ALONG_NONE 0
#define ALONG_ROWS 1
#define ALONG_COLUMNS 2
#define ALONG_TERMS 3
#define IS_TRANSPOSED (COPIES == ALONG_COLUMNS)

// What one work-item has: rows, words of each in a step, and sums.
#define ROWS (2 * BANDS)
#define WORDS (LINE / 4)
#define SUM_AT(i, j) ((i) / 2 * (COLUMNS / 2) + (j) / 2 * 4 + (i) % 2 * 2 + (j) % 2)
#define LINE_OF(j) ((j) / 2 * 8 + get_local_id(0) % 4 * 2 + (j) % 2)

// It gathers them in turns, each with some terms, and each term with some loads of some elements.
#define TURNS (READS == ALONG_TERMS ? WORDS / CHUNK : WORDS)
#define TERMS (READS == ALONG_TERMS ? 1 : PER_WORD)
#define LOADS (READS == ALONG_ROWS ? 1 : ROWS)
#define ELEMENTS (READS == ALONG_TERMS ? CHUNK * PER_WORD : READS == ALONG_ROWS ? ROWS : 1)
typedef uint Loaded[TURNS][TERMS][LOADS][(ELEMENTS + PER_WORD - 1) / PER_WORD];

RECORD(Task, int);
RECORD(Row, int);
RECORD(Column, int);
RECORD(RightLayout, int);

// A macro, since the entries may be in either address space.
#define GATHER(entries)                                                                            \
    UNROLL for (int turn = 0; turn < TURNS; turn++)                                                \
        UNROLL for (int k = 0; k < TERMS; k++) {                                                   \
            const Entry entry = as_entry((entries)[(4 * turn + me % 4) * TERMS + k]);              \
            UNROLL for (int i = 0; i < LOADS; i++)                                                 \
                load_words(loaded[turn][k][i], left, offsets[i] + entry.offset, ELEMENTS,          \
                           ~(codes[i] + entry.code) & task.guard);                                 \
        }

INLINE uint word_of(Loaded loaded, int i, int k)
{
#if READS == ALONG_TERMS
    return loaded[k / CHUNK][0][i][k % CHUNK];
#elif PER_WORD == 1
    return READS == ALONG_ROWS ? loaded[k][0][0][i] : loaded[k][0][i][0];
#elif READS == ALONG_ROWS
    return paired(loaded[k][0][0][i / 2], loaded[k][1][0][i / 2], i % 2);
#else
    return paired(loaded[k][0][i][0], loaded[k][1][i][0], false);
#endif
}

// Turn what was loaded into fragments: 16 words for each component and band.
INLINE void arrange(uint *fragments, Loaded loaded)
{
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int k = 0; k < WORDS; k++) {
            uint *const place = fragments + (i / 2 * WORDS + k) * 2 + i % 2;
            const uint word = word_of(loaded, i, k);
            if (ARITHMETIC == SPLIT)
                split(place, place + ROWS * WORDS, word, true);
            else
                *place = ARITHMETIC == TF32 ? to_tf32(word) : word;
        }
}

// Start to copy a task's `step`th tile, and the entries that follow it.
INLINE void fill(__local uint *stage, __global const Bits *right, __global const EntryVector *terms,
                 RightLayout layout, Task task, int step)
{
    const uint me = get_local_id(0);
    UNROLL for (int first = 0; first < TILE_WORDS; first += THREADS * CHUNK) {
        if (first + THREADS * CHUNK > TILE_WORDS && first + me * CHUNK >= TILE_WORDS)
            break;
#if COPIES == ALONG_NONE
        __global const uint *const tile = (__global uint *)right + task.right + step * TILE_WORDS;
        copy_async(stage + me * CHUNK + first, tile + me * CHUNK + first, true);
#else
        const uint line = me / 8 + first / LINE, along = me % 8 * CHUNK * PER_WORD;
        const uint k = (task.step + step) * LINE * PER_WORD + (IS_TRANSPOSED ? line % 64 : along);
        const uint j = task.column + (IS_TRANSPOSED ? line / 64 * 64 + along : line);
        const int offset = IS_TRANSPOSED ? k * layout.term_step + j
                                         : j * layout.column_step + k + k / layout.run * layout.gap;
        copy_async(stage + chunk_at(me / 8, me % 8) + first, right + (task.right + offset),
                   k < layout.term_count && j < layout.column_count);
#endif
    }
    if (me < ENTRIES / 2)
        copy_async(stage + TILE_WORDS + me * CHUNK, terms + (step + 1) * ENTRIES + 2 * me, true);
}

// Add one step's products to eight columns of each band, which lie `gap` sums apart.
INLINE void multiply(int kind, float *sums, int gap, const uint *fragments,
                     __local const uint *tile, int block)
{
    const uint lane = get_local_id(0) % 32;
    UNROLL for (int side = 0; side < 2; side++) {
        const uint place = IS_TRANSPOSED
                               ? chunk_at(lane, block % 8) + (block / 8 * 64 + side * 32) * LINE
                               : chunk_at(lane % 8, side * 4 + lane / 8) + block * 8 * LINE;
        uint right[4];
        load_matrices(right, tile + place, IS_TRANSPOSED);
        UNROLL for (int k = 0; k < 2; k++)
            UNROLL for (int band = 0; band < BANDS; band++)
                mma(kind, sums + band * gap, fragments + 16 * band + 8 * side + 4 * k,
                    right + 2 * k);
    }
}

// Tensor cores cut off what their sums cannot hold, where float32 additions round. So split
// operands are summed from zero at each step, small corrections first, and then added to the sums.
INLINE void multiply_step(float *sums, const uint *fragments, __local const uint *tile)
{
    UNROLL for (int block = 0; block < COLUMNS / 8; block++) {
#if ARITHMETIC == SPLIT
        float fresh[4 * BANDS] = {0};
        multiply(BF16, fresh, 4, fragments + ROWS * WORDS, tile + COLUMNS * LINE, block);
        multiply(TF32, fresh, 4, fragments, tile, block);
        UNROLL for (int i = 0; i < 4 * BANDS; i++)
            sums[i / 4 * (COLUMNS / 2) + 4 * block + i % 4] += fresh[i];
#else
        multiply(ARITHMETIC, sums + 4 * block, COLUMNS / 2, fragments, tile, block);
#endif
    }
}

// The sums go out a run of neighbouring rows or columns at a time.
#define EACH_RUN                                                                                   \
    UNROLL for (int j = 0; j < COLUMNS / 4; j += COLUMN_RUN)                                       \
        UNROLL for (int i = 0; i < ROWS; i += ROW_RUN)                                             \
            if (row_places[i] != NOTHING & places[LINE_OF(j)] != NOTHING)
#define SUM(e) sums[SUM_AT(i + (e) % ROW_RUN, j + (e) % COLUMN_RUN)]
#define PLACE (row_places[i] + places[LINE_OF(j)])
#define TARGET (__global OUT *)((ulong)out + widened(PLACE, sizeof(OUT)))

// `vstore_half` would store each element by itself.
INLINE void store_run(__global OUT *target, const float *values)
{
    const bool is_narrow = sizeof(OUT) == 2;
    uint words[RUN];
    UNROLL for (int w = 0; w < RUN; w++)
        words[w] = is_narrow ? narrowed(values[2 * w % RUN], values[(2 * w + 1) % RUN], ARITHMETIC)
                             : as_uint(values[w]);
    if (RUN * sizeof(OUT) == 2)
        *(__global ushort *)target = words[0];
    else if (RUN * sizeof(OUT) == 4)
        *(__global uint *)target = words[0];
    else if (RUN * sizeof(OUT) == 8)
        *(__global uint2 *)target = vload2(0, words);
    else
        *(__global uint4 *)target = vload4(0, words);
}

INLINE void write(__global OUT *out, float *sums, const int *row_places, __local const int *places,
                  __local const float *shifts, float alpha, float beta)
{
    UNROLL for (int j = 0; j < COLUMNS / 4; j++)
        UNROLL for (int i = 0; i < ROWS; i++)
            sums[SUM_AT(i, j)] = alpha * sums[SUM_AT(i, j)] + shifts[LINE_OF(j)];
    if (beta != 0) {
        EACH_RUN {
            UNROLL for (int e = 0; e < RUN; e++)
                SUM(e) += beta * LOAD(OUT, TARGET, e);
        }
    }
    EACH_RUN {
        float values[RUN];
        UNROLL for (int e = 0; e < RUN; e++)
            values[e] = ACTIVATE(SUM(e));
        store_run(TARGET, values);
    }
}

KERNEL tensor_cores(POINTER(Bits, image), POINTER(Bits, right), EPILOGUE_PARAMETERS,
                    POINTER(Task, tasks), POINTER(Row, all_rows), POINTER(Column, all_columns),
                    POINTER(EntryVector, all_terms), ARGUMENTS)
{
    OPEN(Bits, image);
    OPEN(Bits, right);
    OPEN_EPILOGUE;
    OPEN(Task, tasks);
    OPEN(Row, all_rows);
    OPEN(Column, all_columns);
    OPEN(EntryVector, all_terms);
    __local uint stages[STAGES][TILE_WORDS + 2 * ENTRIES] __attribute__((aligned(128)));
    __local int places[COLUMNS];
    __local float shifts[COLUMNS];
    const uint me = get_local_id(0);
    const RightLayout layout = {RightLayout_FIELDS};
    const Task task = tasks[get_group_id(0)];
    __global const EntryVector *const terms = all_terms + task.step * ENTRIES;
    __global const Row *const rows =
        all_rows + (task.row + me / 32 * 8 * ROWS + me / 4 % 8 * (ROW_GAP == 1 ? ROWS : 1));

    // Counted from a work-item's own pointer, an address is one instruction fewer.
    __global const Bits *const left = image + (task.left + rows->offset);
    int offsets[ROWS], codes[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        offsets[i] = rows[i * ROW_GAP].offset - rows->offset;
        codes[i] = rows[i * ROW_GAP].code;
    }
    const Column column = all_columns[task.column + me % COLUMNS];
    UNROLL for (int step = 0; step < STAGES - 1; step++) {
        if (step < task.steps)
            fill(stages[step], right, terms, layout, task, step);
        end_copies();
    }
    Loaded loaded;
    if (task.steps > 0) {
        GATHER(terms)
    }
    if (me < COLUMNS) {
        places[me] = column.out;
        shifts[me] = LOAD(T, bias, task.bias + column.bias);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float sums[ROWS * COLUMNS / 4] = {0};
    for (int step = 1, stage = 0, free = STAGES - 1; step <= task.steps; step++) {
        uint fragments[COMPONENTS * ROWS * WORDS];
        arrange(fragments, loaded);
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step < task.steps) {
            GATHER((__local const EntryVector *)(stages[stage] + TILE_WORDS))
        }
        if (step + STAGES - 2 < task.steps)
            fill(stages[free], right, terms, layout, task, step + STAGES - 2);
        end_copies();
        multiply_step(sums, fragments, stages[stage]);
        free = stage;
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

    UNROLL for (int i = 0; i < ROWS; i++)
        offsets[i] = rows[i * ROW_GAP].out;
    write(out + task.out, sums, offsets, places, shifts, alpha, beta);
}
