// A tile of the implicit matrix product, with a patch of it in each work-item's registers.
// While one step's terms are multiplied from local memory, the next step's are on their way from
// global memory, and the table entries of the step after that.
#include "convolution/entry.cl"
#include "convolution/epilogue.cl"
#include "convolution/gather.cl"
#include "convolution/summation.cl"

#define REAL4 JOIN(REAL, 4)
#define GATHERERS (THREADS / DEPTH)
#define ROW_LANES (ROWS / THREAD_ROWS)
#define COLUMN_LANES (COLUMNS / THREAD_COLUMNS)
#define LEFT_PITCH (ROWS + 4)
#define RIGHT_PITCH (COLUMNS + 4)
#define STAGE (DEPTH * (LEFT_PITCH + RIGHT_PITCH))

// The place in its tile of line i of a work-item, which holds lines in runs of `width`.
#define PLACE(i, lane, lanes, width) (((i) / (width) * (lanes) + (lane)) * (width) + (i) % (width))

RECORD(Task, INDEX);

// In these tables a record stands for a whole tile, with an array in each field.
typedef INDEX ForEachRow[ROWS], ForEachColumn[COLUMNS];
RECORD(Row, ForEachRow);
RECORD(Column, ForEachColumn);

#define LEFT_COUNT (ROWS / GATHERERS)
#define RIGHT_COUNT (COLUMNS / GATHERERS)
#define LEFT_WIDTH (LEFT_COUNT < 4 ? LEFT_COUNT : 4)
#define RIGHT_WIDTH (RIGHT_COUNT < 4 ? RIGHT_COUNT : 4)

INLINE void stash(__local REAL *line, const REAL *values, int lane, int count, int width)
{
    UNROLL for (int i = 0; i < count; i += width) {
        __local REAL *target = line + PLACE(i, lane, GATHERERS, width);
        if (width == 4)
            *(__local REAL4 *)target = vload4(0, values + i);
        else if (width == 2)
            *(__local JOIN(REAL, 2) *)target = vload2(0, values + i);
        else
            *target = values[i];
    }
}

INLINE void fetch(REAL *values, __local const REAL *line, int lanes, int count)
{
    UNROLL for (int i = 0; i < count; i += 4) {
        const REAL4 run = *(__local const REAL4 *)(line + i * lanes);
        values[i] = run.x;
        values[i + 1] = run.y;
        values[i + 2] = run.z;
        values[i + 3] = run.w;
    }
}

INLINE void multiply(REAL *sums, __local const REAL *left, __local const REAL *right)
{
    UNROLL for (int k = 0; k < DEPTH; k++) {
        REAL a[THREAD_ROWS], b[THREAD_COLUMNS];
        fetch(a, left + k * LEFT_PITCH, ROW_LANES, THREAD_ROWS);
        fetch(b, right + k * RIGHT_PITCH, COLUMN_LANES, THREAD_COLUMNS);
        UNROLL for (int j = 0; j < THREAD_COLUMNS; j++)
            UNROLL for (int i = 0; i < THREAD_ROWS; i++)
                sums[j * THREAD_ROWS + i] += a[i] * b[j];
    }
}

KERNEL gemm(CORRELATION_PARAMETERS, POINTER(Task, tasks), POINTER(Row, all_rows),
            POINTER(Column, all_columns), POINTER(EntryVector, terms), int left_along_terms,
            int right_along_terms)
{
    OPEN_CORRELATION;
    OPEN(Task, tasks);
    OPEN(Row, all_rows);
    OPEN(Column, all_columns);
    OPEN(EntryVector, terms);
    __local REAL4 vectors[2 * STAGE / 4];
    __local REAL *const stages = (__local REAL *)vectors;
    __global const Task *const task = tasks + get_group_id(0);
    __global const Row *const rows = all_rows + task->row_tile;
    __global const Column *const columns = all_columns + task->column_tile;
    const uint me = get_local_id(0);

    // What this work-item gathers.
    const int left_term = left_along_terms ? me % DEPTH : me / GATHERERS;
    const int left_lane = left_along_terms ? me / DEPTH : me % GATHERERS;
    const int right_term = right_along_terms ? me % DEPTH : me / GATHERERS;
    const int right_lane = right_along_terms ? me / DEPTH : me % GATHERERS;
    INDEX row_offsets[LEFT_COUNT], column_offsets[RIGHT_COUNT];
    int row_codes[LEFT_COUNT];
    UNROLL for (int i = 0; i < LEFT_COUNT; i++) {
        row_offsets[i] = rows->offset[PLACE(i, left_lane, GATHERERS, LEFT_WIDTH)];
        row_codes[i] = rows->code[PLACE(i, left_lane, GATHERERS, LEFT_WIDTH)];
    }
    UNROLL for (int j = 0; j < RIGHT_COUNT; j++)
        column_offsets[j] = columns->offset[PLACE(j, right_lane, GATHERERS, RIGHT_WIDTH)];
    __global const T *const pixels = image + task->left, *const taps = weights + task->right;
    __global const EntryVector *left_entries = terms + 2 * (task->first_term + left_term);
    __global const EntryVector *right_entries = terms + 2 * (task->first_term + right_term) + 1;
    Entry left_entry = as_entry(*left_entries), right_entry = as_entry(*right_entries);

    // What it multiplies. A warp is 8 × 4 patches, in pairs that read the same vector.
    const int row_lane = pinned(me / 32 % (ROW_LANES / 8) * 8 + me / 2 % 8);
    const int column_lane = pinned(me / 32 / (ROW_LANES / 8) * 4 + me / 16 % 2 * 2 + me % 2);
    REAL sums[THREAD_COLUMNS * THREAD_ROWS];
    UNROLL for (int i = 0; i < THREAD_COLUMNS * THREAD_ROWS; i++)
        sums[i] = 0;
    NEW_SUBTOTALS(subtotals, THREAD_COLUMNS * THREAD_ROWS);

    const int steps = task->steps, guard = task->guard;
    int filling = 0;
    // Step 0 only gathers. With subtotals, the inner loop stops after each chain of terms.
    for (int step = 0, last = CHAIN / DEPTH;; last += CHAIN / DEPTH) {
        for (; step <= (HAS_SUBTOTALS ? min(last, steps) : steps); step++) {
            REAL left[LEFT_COUNT], right[RIGHT_COUNT];
            UNROLL for (int i = 0; i < LEFT_COUNT; i++) {
                const int outside = ~(row_codes[i] + (int)left_entry.code) & guard;
                left[i] = load_unless(outside, pixels + left_entry.offset, row_offsets[i]);
            }
            const int idle = pinned(right_entry.code == 0);
            UNROLL for (int j = 0; j < RIGHT_COUNT; j++)
                right[j] = load_unless(idle, taps + right_entry.offset, column_offsets[j]);
            left_entry = as_entry(*(left_entries += 2 * DEPTH));
            right_entry = as_entry(*(right_entries += 2 * DEPTH));
            if (step > 0) {
                __local const REAL *const full = stages + (STAGE - filling);
                multiply(sums, full + 4 * row_lane, full + DEPTH * LEFT_PITCH + 4 * column_lane);
            }
            __local REAL *const empty = stages + filling;
            stash(empty + left_term * LEFT_PITCH, left, left_lane, LEFT_COUNT, LEFT_WIDTH);
            stash(empty + DEPTH * LEFT_PITCH + right_term * RIGHT_PITCH, right, right_lane,
                  RIGHT_COUNT, RIGHT_WIDTH);
            barrier(CLK_LOCAL_MEM_FENCE);
            filling = STAGE - filling;
        }
        if (!HAS_SUBTOTALS || step > steps)
            break;
        set_aside(subtotals, sums, THREAD_COLUMNS * THREAD_ROWS);
    }
    if (HAS_SUBTOTALS)
        add_back(subtotals, sums, THREAD_COLUMNS * THREAD_ROWS);

    INDEX row_outs[THREAD_ROWS];
    UNROLL for (int i = 0; i < THREAD_ROWS; i++)
        row_outs[i] = rows->out[PLACE(i, row_lane, ROW_LANES, 4)];
    const INDEX out_at = task->out, bias_at = task->bias;
    INDEX column_outs[THREAD_COLUMNS];
    UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) {
        const int place = PLACE(j, column_lane, COLUMN_LANES, 4);
        const REAL shift = LOAD(T, bias, bias_at + columns->bias[place]);
        column_outs[j] = columns->out[place];
        UNROLL for (int i = 0; i < THREAD_ROWS; i++)
            sums[j * THREAD_ROWS + i] = alpha * sums[j * THREAD_ROWS + i] + shift;
    }
    UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) {
        if (column_outs[j] < 0)
            continue;
        __global OUT *const target = out + (out_at + column_outs[j]);
        REAL *const column = sums + j * THREAD_ROWS;
        if (beta != 0) {
            UNROLL for (int i = 0; i < THREAD_ROWS; i++)
                if (row_outs[i] >= 0)
                    column[i] += beta * LOAD(OUT, target, row_outs[i]);
        }
        UNROLL for (int i = 0; i < THREAD_ROWS; i++)
            if (row_outs[i] >= 0)
                STORE(OUT, target, row_outs[i], ACTIVATE(column[i]));
    }
}
