// Real tiles from the conjugates of their spectra, which the forward transform takes back. A
// work-item transforms a row; then each joins two columns into one complex line.
#include "convolution/fourier.cl"

KERNEL inverse(POINTER(REAL, spectra), EPILOGUE_PARAMETERS, POINTER(Plane, planes), long count,
               long row_step, long column_step, int planes_are_neighbours)
{
    OPEN(REAL, spectra);
    OPEN_EPILOGUE;
    OPEN(Plane, planes);
    __local REAL lines_re[THREADS * PITCH], lines_im[THREADS * PITCH];
    const int me = get_local_id(0);
    const long first = (long)get_group_id(0) * PLANES;
    REAL re[SIZE], im[SIZE];

    if (first + me % PLANES < count) {
        const long start = me / PLANES * SIZE * count + first + me % PLANES;
        UNROLL for (int k = 0; k < SIZE; k++) {
            const JOIN(REAL, 2) value = LOAD_VECTOR(REAL, 2, spectra + 2 * (start + k * count));
            re[k] = value.x, im[k] = value.y;
        }
        transform_line(re, im);
        UNROLL for (int k = 0; k < SIZE; k++)
            lines_re[me * PITCH + k] = re[k], lines_im[me * PITCH + k] = im[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int plane = planes_are_neighbours ? me % PLANES : me / HALF;
    const int column = planes_are_neighbours ? me / PLANES : me % HALF;
    if (me >= PLANES * HALF || first + plane >= count)
        return;
    const Plane tile = planes[first + plane];
    const REAL shift = LOAD(T, bias, tile.bias);
    UNROLL for (int k = 0; k <= HALF; k++) {
        const int near = LINE(k, plane) + column, far = near + HALF, mirror = (SIZE - k) % SIZE;
        re[mirror] = lines_re[near] + lines_im[far], im[mirror] = lines_re[far] - lines_im[near];
        re[k] = lines_re[near] - lines_im[far], im[k] = lines_re[far] + lines_im[near];
    }
    transform_line(re, im);
    const int near_rows = column < tile.right ? tile.bottom : 0;
    const int far_rows = column + HALF < tile.right ? tile.bottom : 0;
    const long near = tile.offset + column * column_step, far = near + HALF * column_step;
    finish_column(out + near, row_step, re, SIZE, near_rows, alpha, beta, shift);
    finish_column(out + far, row_step, im, SIZE, far_rows, alpha, beta, shift);
}
