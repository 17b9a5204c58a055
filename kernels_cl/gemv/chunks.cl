// multi_gemv for CPUs: one work-item runs through a tile of tasks, a block of rows at a time. Each
// product adds to the block's sums with the widest loop that its strides allow.
//
// A float that takes in thousands of values one by one loses the small ones. So each loop adds up
// a few dozen on their own, and only then adds their total to the rest.

#include "gemv/records.cl"

RECORD(Tile, INDEX);

typedef JOIN(TOTAL, 8) Wide;
typedef JOIN(TOTAL, 16) Wider;
typedef __global const FACTOR *Factors;

// How many columns each loop adds up on their own.
#define DOT_COLUMNS 256
#define DOWN_COLUMNS 128
#define BATCH_COLUMNS 64

#define WIDE(p) LOAD_UNALIGNED(FACTOR, 8, p)
#define WIDER(p) LOAD_UNALIGNED(FACTOR, 16, p)

INLINE TOTAL add_up(const Wide v)
{
    const JOIN(TOTAL, 4) quad = v.lo + v.hi;
    return (quad.x + quad.z) + (quad.y + quad.w);
}

// `count` rows at once, `apart` from each other, which share the loads of x.
INLINE void dot_rows(const int count, const int apart, TOTAL *sums, Factors A, const INDEX a_row,
                     Factors x, const INDEX columns)
{
    Wider lanes[4] = {0, 0, 0, 0};
    INDEX c = 0;
    while (c + 16 <= columns) {
        Wider part[4] = {0, 0, 0, 0};
        for (const INDEX end = min(c + DOT_COLUMNS, columns); c + 16 <= end; c += 16) {
            const Wider v = WIDER(x + c);
            UNROLL for (int r = 0; r < count; r++)
                part[r] += WIDER(A + r * apart * a_row + c) * v;
        }
        UNROLL for (int r = 0; r < count; r++)
            lanes[r] += part[r];
    }
    if (c + 8 <= columns) {
        const Wide v = WIDE(x + c);
        UNROLL for (int r = 0; r < count; r++)
            lanes[r].lo += WIDE(A + r * apart * a_row + c) * v;
        c += 8;
    }
    TOTAL totals[4];
    UNROLL for (int r = 0; r < count; r++)
        totals[r] = add_up(lanes[r].lo + lanes[r].hi);
    for (; c < columns; c++)
        UNROLL for (int r = 0; r < count; r++)
            totals[r] += LOAD(FACTOR, A, r * apart * a_row + c) * LOAD(FACTOR, x, c);
    UNROLL for (int r = 0; r < count; r++)
        sums[r * apart] += totals[r];
}

// `count` columns at once, which share the loads and stores of the sums.
INLINE void add_columns(const int count, TOTAL *sums, const int rows, Factors A, const INDEX a_row,
                        const INDEX a_column, Factors x, const INDEX x_column)
{
    TOTAL v[4];
    UNROLL for (int c = 0; c < count; c++)
        v[c] = LOAD(FACTOR, x, c * x_column);
    int r = 0;
    for (; a_row == 1 && r + 8 <= rows; r += 8) {
        Wide total = 0;
        UNROLL for (int c = 0; c < count; c++)
            total += WIDE(A + c * a_column + r) * v[c];
        vstore8(vload8(0, sums + r) + total, 0, sums + r);
    }
    for (; r < rows; r++) {
        TOTAL total = 0;
        UNROLL for (int c = 0; c < count; c++)
            total += LOAD(FACTOR, A, c * a_column + r * a_row) * v[c];
        sums[r] += total;
    }
}

INLINE void multiply(TOTAL *sums, const int rows, Factors A, Factors x, const Product p,
                     const bool is_first)
{
    if (p.a_column == 1 && p.x_column == 1 && p.columns >= 4) {
        // Four long streams, which the prefetcher follows; four neighbouring rows confuse it.
        const int quarter = rows / 4;
        for (int r = 0; r < quarter; r++)
            dot_rows(4, quarter, sums + r, A + r * p.a_row, p.a_row, x, p.columns);
        for (int r = 4 * quarter; r < rows; r++)
            dot_rows(1, 0, sums + r, A + r * p.a_row, p.a_row, x, p.columns);
        return;
    }
    TOTAL part[HELD_SUMS] __attribute__((aligned(64)));
    for (INDEX c = 0; c < p.columns;) {
        // The first columns have the sums to themselves, and a few are not worth a part.
        TOTAL *const into = (is_first && c == 0) || p.columns <= 8 ? sums : part;
        const INDEX end = min(c + DOWN_COLUMNS, p.columns);
        for (int r = 0; into == part && r < rows; r += 8)
            vstore8((Wide)0, 0, part + r);
        for (; c + 4 <= end; c += 4)
            add_columns(4, into, rows, A + c * p.a_column, p.a_row, p.a_column,
                        x + c * p.x_column, p.x_column);
        for (; c < end; c++)
            add_columns(1, into, rows, A + c * p.a_column, p.a_row, 0, x + c * p.x_column, 0);
        for (int r = 0; into == part && r < rows; r += 8)
            vstore8(vload8(0, sums + r) + vload8(0, part + r), 0, sums + r);
    }
}

// `count` rows by 16 columns of a minibatch.
INLINE void multiply_batch(const int count, TOTAL *sums, Factors A, Factors x, const Product p)
{
    for (INDEX c = 0; c < p.columns;) {
        Wider part[4] = {0, 0, 0, 0};
        for (const INDEX end = min(c + BATCH_COLUMNS, p.columns); c < end; c++) {
            const Wider v = WIDER(x + c * p.x_column);
            UNROLL for (int r = 0; r < count; r++)
                part[r] += LOAD(FACTOR, A, r * p.a_row + c * p.a_column) * v;
        }
        UNROLL for (int r = 0; r < count; r++)
            vstore16(vload16(r, sums) + part[r], r, sums);
    }
}

// Writes `count` results that lie along one axis of the output.
INLINE void finish(const TOTAL *sums, const int count, const Operands *operands,
                   const bool is_partial, const Scales s, const INDEX y, const INDEX y_step,
                   const INDEX y_in, const INDEX y_in_step)
{
    int i = 0;
    for (; !is_partial && y_step == 1 && y_in_step == 1 && i + 8 <= count; i += 8) {
        const Wide before = s.beta != 0 ? LOAD_UNALIGNED(OUTPUT, 8, operands->y_in + y_in + i) : 0;
        STORE_UNALIGNED(OUTPUT, 8, operands->y + y + i,
                        s.gamma + s.beta * before + s.alpha * vload8(0, sums + i));
    }
    for (; i < count; i++) {
        const TOTAL before = s.beta != 0 ? LOAD(OUTPUT, operands->y_in, y_in + i * y_in_step) : 0;
        if (is_partial)
            operands->partials[y + i * y_step] = sums[i];
        else
            STORE(OUTPUT, operands->y, y + i * y_step,
                  s.gamma + s.beta * before + s.alpha * sums[i]);
    }
}

// The block of a task that starts at a row and a column of the minibatch, and is `depth` deep.
INLINE void run_block(const int depth, const int rows, const INDEX row, const INDEX batch,
                      TOTAL *sums, const Record *record, const Operands *operands,
                      const Scales scales)
{
    for (int i = 0; i < rows * depth; i += 8)
        vstore8((Wide)0, 0, sums + i);
    for (Product p = record->product;; p = *AT(Product, operands->table, p.next)) {
        Factors A = operands->A + (p.a + row * p.a_row + IF_BATCH(batch * p.a_batch));
        Factors x = operands->x + (p.x + IF_BATCH(batch * p.x_batch));
        if (depth == 1) {
            multiply(sums, rows, A, x, p, p.next == record->product.next);
        } else {
            int r = 0;
            for (; r + 4 <= rows; r += 4)
                multiply_batch(4, sums + r * depth, A + r * p.a_row, x, p);
            for (; r < rows; r++)
                multiply_batch(1, sums + r * depth, A + r * p.a_row, x, p);
        }
        if (p.next == LAST)
            break;
    }
    const Task t = record->task;
    const INDEX y = t.y + row * t.y_row + IF_BATCH(batch * t.y_batch);
    const INDEX y_in = t.y_in + row * t.y_in_row + IF_BATCH(batch * t.y_in_batch);
    if (depth == 1)
        finish(sums, rows, operands, t.number == PARTIAL, scales, y, t.y_row, y_in, t.y_in_row);
    for (int r = 0; depth > 1 && r < rows; r++)
        finish(sums + r * depth, depth, operands, t.number == PARTIAL, scales, y + r * t.y_row,
               IF_BATCH(t.y_batch), y_in + r * t.y_in_row, IF_BATCH(t.y_in_batch));
}

KERNEL chunks(GEMV_PARAMETERS)
{
    OPEN_GEMV_PARAMETERS;
    TOTAL sums[HELD_SUMS] __attribute__((aligned(64)));
    const Tile tile = AT(Tile, table, 0)[get_global_id(0)];
    for (int number = 0; number < tile.tasks; number++) {
        const Record record = AT(Record, table, tile.first_task)[number];
        const Task t = record.task;
        const Scales scales = SCALES(t.number);
        const INDEX end_batch = BATCH ? IF_BATCH(t.end_batch) : 1;
        const int height = BATCH > 1 ? HELD_SUMS / 16 : HELD_SUMS;
        for (INDEX row = t.first_row; row < t.end_row; row += height) {
            const int rows = min((INDEX)height, t.end_row - row);
            INDEX batch = t.first_batch;
            for (; BATCH > 1 && batch + 16 <= end_batch; batch += 16)
                run_block(16, rows, row, batch, sums, &record, &operands, scales);
            for (; batch < end_batch; batch++)
                run_block(1, rows, row, batch, sums, &record, &operands, scales);
        }
    }
}
