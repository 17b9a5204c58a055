// A correlation on a CPU, in blocks of BLOCK_ROWS pixels by 16 lanes; one work-item for each task.
// With BY_GROUP the lanes are groups, and a pixel of the image has a value for each.
#include "convolution/epilogue.cl"

typedef JOIN(REAL, 16) Lanes;

typedef INDEX ForEachLane[16];
RECORD(Column, ForEachLane);
RECORD(PanelHead, INDEX);
RECORD(RowAxis, INDEX);
RECORD(PadAxis, long);

typedef struct {
    PanelHead head;
    Column columns;
} Panel;

#if BY_GROUP
#define PIXEL(p) vload16(0, p)
#define PIXEL_LANES 16
#else
#define PIXEL(p) (*(p))
#define PIXEL_LANES 1
#endif

#ifdef KERNEL_pad
// Copies the two innermost of five axes, with zeros round them.
KERNEL pad(POINTER(T, image), POINTER(REAL, copy), POINTER(PadAxis, axes),
           POINTER(long, group_offsets))
{
    OPEN(T, image);
    OPEN(REAL, copy);
    OPEN(PadAxis, axes);
    OPEN(long, group_offsets);
    long rest = get_global_id(0), from = 0, position;
    bool is_inside = true;
    for (int axis = 2; axis >= 0; axis--) {
        position = rest % axes[axis].length - axes[axis].first;
        rest /= axes[axis].length;
        is_inside &= position >= 0 && position < axes[axis].size;
        from += position * axes[axis].step;
    }
    long groups[PIXEL_LANES];
    UNROLL for (int lane = 0; lane < PIXEL_LANES; lane++)
        groups[lane] = group_offsets[position * PIXEL_LANES + lane];
    const PadAxis outer = axes[3], inner = axes[4];
    __global REAL *line = copy + get_global_id(0) * outer.length * inner.length * PIXEL_LANES;
    for (long i = -outer.first; i < outer.length - outer.first; i++) {
        for (long j = 0; j < inner.length * PIXEL_LANES; j++)
            line[j] = 0;
        const long count = is_inside && i >= 0 && i < outer.size ? inner.size : 0;
        for (long j = 0; j < count; j++) {
            const long pixel = from + i * outer.step + j * inner.step;
            UNROLL for (int lane = 0; lane < PIXEL_LANES; lane++)
                line[(inner.first + j) * PIXEL_LANES + lane] =
                    LOAD(T, image, pixel + groups[lane]);
        }
        line += inner.length * PIXEL_LANES;
    }
}
#endif

#ifdef KERNEL_pack
// Fills one panel with a chain of terms.
KERNEL pack(POINTER(T, weights), POINTER(REAL, packed), POINTER(Panel, panel_table),
            POINTER(INDEX, terms), INDEX length)
{
    OPEN(T, weights);
    OPEN(REAL, packed);
    OPEN(Panel, panel_table);
    OPEN(INDEX, terms);
    // Work-items that follow one another read on through the weights.
    const long chains = (length + CHAIN - 1) / CHAIN, panels = get_global_size(0) / chains;
    const bool is_across = panel_table->head.loads_vectors;
    const long task = get_global_id(0), number = is_across ? task % panels : task / chains;
    const INDEX first = (is_across ? task / panels : task % chains) * CHAIN;
    const INDEX end = min(first + CHAIN, length);
    const Panel panel = panel_table[number];
    for (INDEX k = first; k < end; k++) {
        __global const T *source = weights + terms[k];
        if (panel.head.loads_vectors) {
            const Lanes run = LOAD_UNALIGNED(T, 16, source + panel.columns.offset[0]);
            vstore16(run, number * length + k, packed);
            continue;
        }
        REAL values[16];
        UNROLL for (int lane = 0; lane < 16; lane++)
            values[lane] = LOAD(T, source, panel.columns.offset[lane]);
        vstore16(vload16(0, values), number * length + k, packed);
    }
}
#endif

#ifdef KERNEL_multiply
#define SUBTOTAL (CHAINS_IN_A_SUBTOTAL * CHAIN)

// The offsets, in the image and in the output, of `count` rows from `first` on.
INLINE void find_rows(INDEX *images, INDEX *outs, __global const RowAxis *axes, INDEX first,
                      int count)
{
    const INDEX length = axes[0].length, image_step = axes[0].image, out_step = axes[0].out;
    // One flat loop: with a loop for each run along the fastest axis, Mesa's rusticl goes wrong.
    INDEX i = length, image = 0, out = 0;
    for (int row = 0; row < count; row++, i++) {
        if (i == length) {
            const INDEX outer = (first + row) / length, k = outer / axes[1].length;
            const INDEX j = outer - k * axes[1].length;
            i = first + row - outer * length;
            image = j * axes[1].image + k * axes[2].image;
            out = j * axes[1].out + k * axes[2].out;
        }
        images[row] = image + i * image_step;
        outs[row] = out + i * out_step;
    }
}

// Adds the terms from `first` to `end` to the totals of `count` rows.
INLINE void add_chain(Lanes *totals, __global const REAL *image, const INDEX *row_images, int count,
                      __global const REAL *panel_weights, __global const INDEX *terms, long first,
                      long end)
{
    for (int row = 0; row < count; row += BLOCK_ROWS) {
        __global const REAL *pixels[BLOCK_ROWS];
        Lanes sums[BLOCK_ROWS];
        UNROLL for (int i = 0; i < BLOCK_ROWS; i++) {
            pixels[i] = image + row_images[min(row + i, count - 1)];
            sums[i] = 0;
        }
        for (long k = first; k < end; k++) {
            const Lanes weights = vload16(k, panel_weights);
            const long term = terms[k];
            UNROLL for (int i = 0; i < BLOCK_ROWS; i++)
                sums[i] += PIXEL(pixels[i] + term) * weights;
        }
        UNROLL for (int i = 0; i < BLOCK_ROWS; i++)
            totals[row + i] += sums[i];
    }
}

INLINE void write(__global OUT *out, const Lanes *totals, const INDEX *row_outs, int count,
                  __global const Panel *panel, __global const T *bias, REAL alpha, REAL beta)
{
    if (panel->head.stores_vectors) {
        for (int row = 0; row < count; row++) {
            __global OUT *target = out + (panel->columns.out[0] + row_outs[row]);
            Lanes values = alpha * totals[row];
            if (beta != 0)
                values += beta * LOAD_UNALIGNED(OUT, 16, target);
            STORE_UNALIGNED(OUT, 16, target, values);
        }
        return;
    }
    const REAL *results = (const REAL *)totals;
    for (int lane = 0; lane < panel->head.lanes; lane++) {
        __global OUT *target = out + panel->columns.out[lane];
        const REAL shift = LOAD(T, bias, panel->columns.bias[lane]);
        for (int row = 0; row < count; row++)
            finish(target + row_outs[row], results[row * 16 + lane], alpha, beta, shift);
    }
}

KERNEL multiply(POINTER(REAL, image), POINTER(REAL, packed), EPILOGUE_PARAMETERS,
                POINTER(Panel, panel_table), POINTER(RowAxis, row_axes), POINTER(INDEX, terms),
                INDEX panel_count, INDEX task_panels, INDEX row_count, INDEX task_rows,
                INDEX length)
{
    OPEN(REAL, image);
    OPEN(REAL, packed);
    OPEN_EPILOGUE;
    OPEN(Panel, panel_table);
    OPEN(RowAxis, row_axes);
    OPEN(INDEX, terms);
    // Tasks that follow one another share their pixels, or for groups their weights.
    const long pieces = (row_count + task_rows - 1) / task_rows, task = get_global_id(0);
    const long across = (panel_count + task_panels - 1) / task_panels;
    const long first_panel = (BY_GROUP ? task / pieces : task % across) * task_panels;
    const long first_row = (BY_GROUP ? task % pieces : task / across) * task_rows;
    const int panels = min((long)task_panels, panel_count - first_panel);
    const int count = min((long)task_rows, row_count - first_row);
    INDEX row_images[TASK_ROWS], row_outs[TASK_ROWS];
    find_rows(row_images, row_outs, row_axes, first_row, count);

    // Each level is short: terms add up in chains, chains in `totals`, and those in `earlier`.
    Lanes totals[TASK_PANELS * TASK_ROWS], earlier[TASK_PANELS * TASK_ROWS];
    for (int i = 0; i < panels * task_rows; i++)
        totals[i] = 0;
    for (long first = 0; first < length; first += CHAIN) {
        const long end = min(first + CHAIN, (long)length);
        for (int p = 0; p < panels; p++)
            add_chain(totals + p * task_rows, image + panel_table[first_panel + p].head.image,
                      row_images, count, packed + (first_panel + p) * length * 16, terms, first,
                      end);
        if (length > SUBTOTAL && (end % SUBTOTAL == 0 || end == length))
            for (int i = 0; i < panels * task_rows; i++) {
                earlier[i] = end > SUBTOTAL ? earlier[i] + totals[i] : totals[i];
                totals[i] = end == length ? earlier[i] : 0;
            }
    }
    for (int p = 0; p < panels; p++)
        write(out, totals + p * task_rows, row_outs, count, panel_table + first_panel + p, bias,
              alpha, beta);
}
#endif
