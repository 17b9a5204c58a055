// A correlation on a CPU, in blocks of BLOCK_ROWS pixels by 16 lanes; one work-item for each task.
// With BY_GROUP the lanes are groups, and a pixel of the image has a value for each.
#include "convolution/epilogue.cl"

typedef JOIN(REAL, 16) Lanes;

typedef struct {
    INDEX image, lanes, weights[16], bias[16], out[16];
} Block;

typedef struct {
    INDEX image, out;
} Row;

typedef struct {
    INDEX length, image, out;
} RowAxis;

typedef struct {
    long length, step, first, size;
} Axis;

#if BY_GROUP
#define PIXEL(p) vload16(0, p)
#define PIXEL_LANES 16
#else
#define PIXEL(p) (*(p))
#define PIXEL_LANES 1
#endif

#ifdef KERNEL_pad
// Copies the two innermost of five axes, with zeros round them.
KERNEL pad(POINTER(T, image), POINTER(REAL, copy), POINTER(Axis, axes), long groups,
           long group_step)
{
    OPEN(T, image);
    OPEN(REAL, copy);
    OPEN(Axis, axes);
    long rest = get_global_id(0), from = 0, position;
    bool is_inside = true;
    for (int axis = 2; axis >= 0; axis--) {
        position = rest % axes[axis].length - axes[axis].first;
        rest /= axes[axis].length;
        is_inside &= position >= 0 && position < axes[axis].size;
        from += position * axes[axis].step;
    }
    const int last_lane = min((long)PIXEL_LANES, groups - position * PIXEL_LANES) - 1;
    const Axis outer = axes[3], inner = axes[4];
    __global REAL *line = copy + get_global_id(0) * outer.length * inner.length * PIXEL_LANES;
    for (long i = -outer.first; i < outer.length - outer.first; i++) {
        for (long j = 0; j < inner.length * PIXEL_LANES; j++)
            line[j] = 0;
        const long count = is_inside && i >= 0 && i < outer.size ? inner.size : 0;
        for (long j = 0; j < count; j++) {
            const long pixel = from + i * outer.step + j * inner.step;
            UNROLL for (int lane = 0; lane < PIXEL_LANES; lane++)
                line[(inner.first + j) * PIXEL_LANES + lane] =
                    LOAD(T, image, pixel + min(lane, last_lane) * group_step);
        }
        line += inner.length * PIXEL_LANES;
    }
}
#endif

#ifdef KERNEL_pack
// Fills a chunk of one block's panel.
KERNEL pack(POINTER(T, weights), POINTER(REAL, panels), POINTER(Block, blocks),
            POINTER(INDEX, terms), INDEX length)
{
    OPEN(T, weights);
    OPEN(REAL, panels);
    OPEN(Block, blocks);
    OPEN(INDEX, terms);
    const long chunks = (length + CHUNK - 1) / CHUNK, number = get_global_id(0) / chunks;
    const INDEX first = get_global_id(0) % chunks * CHUNK, end = min(first + CHUNK, length);
    const Block block = blocks[number];
    for (INDEX k = first; k < end; k++) {
        __global const T *source = weights + terms[k];
        REAL values[16];
        UNROLL for (int lane = 0; lane < 16; lane++)
            values[lane] = LOAD(T, source, block.weights[lane]);
        vstore16(vload16(0, values), number * length + k, panels);
    }
}
#endif

#ifdef KERNEL_multiply
#define SUBTOTAL (CHUNKS_IN_A_SUBTOTAL * CHUNK)

// The offsets of `count` rows from `first` on, a run along the fastest axis at a time.
INLINE void find_rows(Row *rows, __global const RowAxis *axes, INDEX first, int count)
{
    INDEX i = first % axes[0].length, j = first / axes[0].length % axes[1].length;
    INDEX k = first / axes[0].length / axes[1].length;
    for (int row = 0; row < count; i = 0) {
        const Row start = {j * axes[1].image + k * axes[2].image, j * axes[1].out + k * axes[2].out};
        for (; i < axes[0].length && row < count; i++, row++)
            rows[row] = (Row){start.image + i * axes[0].image, start.out + i * axes[0].out};
        if (++j == axes[1].length)
            j = 0, k++;
    }
}

KERNEL multiply(POINTER(REAL, image), POINTER(REAL, panels), EPILOGUE_PARAMETERS,
                POINTER(Block, blocks), POINTER(RowAxis, row_axes), POINTER(INDEX, terms),
                INDEX block_count, INDEX row_count, INDEX task_rows, INDEX length)
{
    OPEN(REAL, image);
    OPEN(REAL, panels);
    OPEN_EPILOGUE;
    OPEN(Block, blocks);
    OPEN(RowAxis, row_axes);
    OPEN(INDEX, terms);
    // Tasks that follow one another share their pixels, or for groups their weights.
    const long pieces = (row_count + task_rows - 1) / task_rows, task = get_global_id(0);
    const long number = BY_GROUP ? task / pieces : task % block_count;
    const long first_row = (BY_GROUP ? task % pieces : task / block_count) * task_rows;
    __global const Block *block = blocks + number;
    __global const REAL *panel = panels + number * length * 16;
    const int count = min((long)task_rows, row_count - first_row);
    Row rows[TASK_ROWS];
    find_rows(rows, row_axes, first_row, count);

    // Terms add up in chunks, chunks in subtotals, and those in `earlier`: no chain is long.
    Lanes totals[TASK_ROWS], earlier[TASK_ROWS];
    for (int row = 0; row < task_rows; row++)
        totals[row] = 0;
    for (long first = 0; first < length; first += CHUNK) {
        const long end = min(first + CHUNK, (long)length);
        for (int row = 0; row < count; row += BLOCK_ROWS) {
            __global const REAL *pixels[BLOCK_ROWS];
            Lanes sums[BLOCK_ROWS];
            UNROLL for (int i = 0; i < BLOCK_ROWS; i++) {
                pixels[i] = image + block->image + rows[min(row + i, count - 1)].image;
                sums[i] = 0;
            }
            for (long k = first; k < end; k++) {
                const Lanes weights = vload16(k, panel);
                const long term = terms[k];
                UNROLL for (int i = 0; i < BLOCK_ROWS; i++)
                    sums[i] += PIXEL(pixels[i] + term) * weights;
            }
            UNROLL for (int i = 0; i < BLOCK_ROWS; i++)
                totals[row + i] += sums[i];
        }
        if (length > SUBTOTAL && (end % SUBTOTAL == 0 || end == length))
            for (int row = 0; row < count; row++) {
                earlier[row] = end > SUBTOTAL ? earlier[row] + totals[row] : totals[row];
                totals[row] = end == length ? earlier[row] : 0;
            }
    }

    const REAL *results = (const REAL *)totals;
    for (int lane = 0; lane < block->lanes; lane++) {
        __global OUT *target = out + block->out[lane];
        const REAL shift = LOAD(T, bias, block->bias[lane]);
        for (int row = 0; row < count; row++)
            finish(target + rows[row].out, results[row * 16 + lane], alpha, beta, shift);
    }
}
#endif
