// The spectra of real tiles. A work-item transforms two columns as one complex line and separates
// them; then each transforms a row. It stores pairs (re, im), or for weights three whole arrays:
// re, im and -re.
#include "convolution/fourier.cl"

KERNEL transform(POINTER(T, source), POINTER(REAL, spectra), REAL scale, int is_weights,
                 POINTER(Plane, planes), long count, long row_step, long column_step,
                 int planes_are_neighbours)
{
    OPEN(T, source);
    OPEN(REAL, spectra);
    OPEN(Plane, planes);
    __local REAL lines_re[THREADS * PITCH], lines_im[THREADS * PITCH];
    const int me = get_local_id(0);
    const long first = (long)get_group_id(0) * PLANES;
    REAL re[SIZE], im[SIZE];

    const int plane = planes_are_neighbours ? me % PLANES : me / HALF;
    const int column = planes_are_neighbours ? me / PLANES : me % HALF;
    if (me < PLANES * HALF && first + plane < count) {
        const Plane tile = planes[first + plane];
        const int top = tile.top, bottom = tile.bottom;
        const bool has_near = column >= tile.left && column < tile.right;
        const bool has_far = column + HALF >= tile.left && column + HALF < tile.right;
        const long near = tile.offset + column * column_step, far = near + HALF * column_step;
        UNROLL for (int row = 0; row < SIZE; row++) {
            const bool has_row = row >= top && row < bottom;
            re[row] = has_row && has_near ? LOAD(T, source, near + row * row_step) : 0;
            im[row] = has_row && has_far ? LOAD(T, source, far + row * row_step) : 0;
        }
        transform_line(re, im);
        UNROLL for (int k = 0; k <= HALF; k++) {
            const int at = LINE(k, plane) + column, mirror = (SIZE - k) % SIZE;
            lines_re[at] = scale * (re[k] + re[mirror]);
            lines_im[at] = scale * (im[k] - im[mirror]);
            lines_re[at + HALF] = scale * (im[k] + im[mirror]);
            lines_im[at + HALF] = scale * (re[mirror] - re[k]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (first + me % PLANES >= count)
        return;
    UNROLL for (int k = 0; k < SIZE; k++)
        re[k] = lines_re[me * PITCH + k], im[k] = lines_im[me * PITCH + k];
    transform_line(re, im);
    const long start = me / PLANES * SIZE * count + first + me % PLANES;
    const long part = (HALF + 1) * SIZE * count;
    if (is_weights) {
        UNROLL for (int k = 0; k < SIZE; k++) {
            __global REAL *const target = spectra + (start + k * count);
            target[0] = re[k], target[part] = im[k], target[2 * part] = -re[k];
        }
    } else {
        UNROLL for (int k = 0; k < SIZE; k++)
            STORE_VECTOR(REAL, 2, spectra + 2 * (start + k * count), (JOIN(REAL, 2))(re[k], im[k]));
    }
}
