// The Fourier transform of one line in registers, and what the kernels for tiles have in common.
#include "convolution/epilogue.cl"

#define HALF (SIZE / 2)
// A line in local memory is one row of one plane's spectrum. Its odd pitch avoids bank conflicts.
#define PITCH (SIZE + 1)
#define LINE(row, plane) (((row) * PLANES + (plane)) * PITCH)

RECORD(Plane, long);

// STEPS and RESULTS are the multiply-adds that dualk.ops.convolution.planning.butterflies lists.
#define STEP(i, base, factor, other) values[i] = values[base] + factor * values[other];
#define RESULT(i, scale, place) (i < SIZE ? re : im)[i % SIZE] = scale * values[place];

INLINE void transform_line(REAL *re, REAL *im)
{
    REAL values[VALUES];
    UNROLL for (int i = 0; i < SIZE; i++)
        values[i] = re[i], values[SIZE + i] = im[i];
    STEPS
    RESULTS
}
