// A copy whose rows are picked on the device. Each work-item reads the indices, and then its part
// of a chunk: runs along the innermost axis if it is alone in its group, or else single elements.

RECORD(RowChunk, long);
RECORD(Axis, long);

// As Python's %. A ulong index makes the division unsigned.
#define ROW(index, rows) ((index) % (rows) + ((index) % (rows) < 0 ? (rows) : 0))

typedef struct {
    long dst, src, left_in_run;
} Place;

INLINE Place place_of(const long element, const RowChunk *chunk, __global const Axis *axes)
{
    long rest = chunk->outer_rank ? element / chunk->length : 0;
    const long along = element - rest * chunk->length;
    Place place = {along * chunk->dst_step, along * chunk->src_step, chunk->length - along};
    for (int number = 0; number < chunk->outer_rank && rest > 0; number++) {
        const long outer = rest / axes[number].length, position = rest - outer * axes[number].length;
        place.dst += position * axes[number].dst;
        place.src += position * axes[number].a;
        rest = outer;
    }
    return place;
}

INLINE VALUE result(__global const DST *dst, __global const SRC *src)
{
    const VALUE value = IS_BOOL ? LOAD(SRC, src, 0) != 0 : (VALUE)LOAD(SRC, src, 0);
    if (!INC) return value;
    return IS_BOOL ? LOAD(DST, dst, 0) || value : (VALUE)LOAD(DST, dst, 0) + value;
}

INLINE void copy_run(
    __global DST *dst, __global const SRC *src, const long count, const long dst_step, const long src_step)
{
    for (long k = 0; k < count; k++) {
        const VALUE value = result(dst + k * dst_step, src + k * src_step);
        STORE(DST, dst, k * dst_step, value);
    }
}

KERNEL rows(
    POINTER(const RowChunk, chunks), POINTER(const long, table), POINTER(DST, dst), POINTER(const SRC, src),
    POINTER(const DST_INDEX, dst_index), POINTER(const SRC_INDEX, src_index))
{
    OPEN(const RowChunk, chunks); OPEN(const long, table); OPEN(DST, dst); OPEN(const SRC, src);
    OPEN(const DST_INDEX, dst_index); OPEN(const SRC_INDEX, src_index);
    const RowChunk chunk = chunks[get_group_id(0)];
    __global const Axis *const axes = (__global const Axis *)(table + chunk.outer_axes);
    const long dst_row = HAS_DST_INDEX ? ROW(dst_index[chunk.dst_index], chunk.dst_rows) : 0;
    const long src_row = HAS_SRC_INDEX ? ROW(src_index[chunk.src_index], chunk.src_rows) : 0;
    __global DST *const to = dst + chunk.dst + dst_row * chunk.dst_row_stride;
    __global const SRC *const from = src + chunk.src + src_row * chunk.src_row_stride;
#if THREADS == 1
    for (long element = chunk.first, count; element < chunk.end; element += count) {
        const Place place = place_of(element, &chunk, axes);
        count = min(place.left_in_run, chunk.end - element);
        if (chunk.dst_step == 1 && chunk.src_step == 1)
            copy_run(to + place.dst, from + place.src, count, 1, 1);
        else
            copy_run(to + place.dst, from + place.src, count, chunk.dst_step, chunk.src_step);
    }
#else
    for (long first = chunk.first + get_local_id(0); first < chunk.end; first += DEPTH * THREADS) {
        long targets[DEPTH], sources[DEPTH];
        VALUE values[DEPTH];
        UNROLL for (int k = 0; k < DEPTH; k++) {
            // Past the end, the work-item's first element is read again, and not written.
            const long element = first + k * THREADS;
            const Place place = place_of(element < chunk.end ? element : first, &chunk, axes);
            targets[k] = place.dst, sources[k] = place.src;
        }
        UNROLL for (int k = 0; k < DEPTH; k++) values[k] = result(to + targets[k], from + sources[k]);
        UNROLL for (int k = 0; k < DEPTH; k++)
            if (first + k * THREADS < chunk.end) STORE(DST, to, targets[k], values[k]);
    }
#endif
}
