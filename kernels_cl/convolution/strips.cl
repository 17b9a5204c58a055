// A work-item computes WIDTH neighbouring strips of OUTPUTS outputs, for FILTERS filters. It loads
// each column of pixels under a block of taps once, and slides down it in registers.
#include "convolution/epilogue.cl"
#include "convolution/gather.cl"
#include "convolution/summation.cl"

#define INDEX4 JOIN(INDEX, 4)
#define ELEMENTS(vector) vector.x, vector.y, vector.z, vector.w
#define PIXELS ((OUTPUTS - 1) * STRIDE + (TAPS - 1) * DILATION + 1)

RECORD(Origin, INDEX);

INLINE void slide(REAL *sums, const REAL *pixels, const REAL *factors, int no_taps)
{
    UNROLL for (int t = 0; t < TAPS; t++)
        if (!(no_taps & 1 << t)) {
            UNROLL for (int f = 0; f < FILTERS; f++)
                UNROLL for (int u = 0; u < OUTPUTS; u++)
                    sums[f * OUTPUTS + u] +=
                        pixels[u * STRIDE + t * DILATION] * factors[f * TAPS + t];
        }
}

KERNEL strips(CORRELATION_PARAMETERS, POINTER(INDEX4, inner), POINTER(INDEX4, outer),
              ARGUMENTS)
{
    OPEN_CORRELATION;
    OPEN(INDEX4, inner);
    OPEN(INDEX4, outer);
    const INDEX me = get_global_id(0), high = me / inner_origins, low = me - high * inner_origins;
    if (me >= threads)
        return;
    // Mesa's rusticl loses vectors that are stored over a struct, so it is filled by value.
    INDEX4 vectors[3];
    UNROLL for (int i = 0; i < 3; i++)
        vectors[i] = inner[i * inner_origins + low] + outer[i * outer_origins + high];
    const Origin origin = {ELEMENTS(vectors[0]), ELEMENTS(vectors[1]), ELEMENTS(vectors[2])};
    REAL sums[WIDTH * FILTERS * OUTPUTS];
    UNROLL for (int i = 0; i < WIDTH * FILTERS * OUTPUTS; i++)
        sums[i] = 0;
    NEW_SUBTOTALS(subtotals, WIDTH * FILTERS * OUTPUTS);
    int chained = 0;

    const INDEX pitch = row_gap * image_row;
    for (INDEX r = 0; r < origin.taps_down; r += r_gap) {
        const INDEX top = origin.top + r * dilation_down;
        const int no_taps = IS_RAGGED ? -(1 << min(origin.taps_down - r, (INDEX)TAPS)) : 0;
        int outside = 0;
        UNROLL for (int i = 0; i < PIXELS; i++)
            outside |= (top + i * row_gap < 0 || top + i * row_gap >= height) << i;
        for (INDEX c = 0; c < origin.channels; c += c_gap) {
            for (INDEX s = 0; s < origin.taps_across; s += s_gap) {
                const INDEX across = IS_RAGGED ? origin.taps_across - s : TAPS_ACROSS;
                const INDEX block =
                    origin.weights + c * weights_c + r * weights_r + s * weights_s;
                REAL factors[TAPS_ACROSS * FILTERS * TAPS], pixels[PIXELS];
                UNROLL for (int j = 0; j < TAPS_ACROSS * FILTERS; j++) {
                    const int flags = j / FILTERS < across ? no_taps : -1;
                    __global const T *tap =
                        weights + (block + j / FILTERS * weights_s + j % FILTERS * weights_f);
                    UNROLL for (int t = 0; t < TAPS; t++, tap += weights_r)
                        factors[j * TAPS + t] = load_unless(flags & 1 << t, tap, 0);
                }
                const INDEX corner = origin.image + c * image_c + top * image_row;
                UNROLL for (int j = 0; j < WIDTH + TAPS_ACROSS - 1; j++) {
                    const INDEX column = origin.left + s * dilation_across + j * column_gap;
                    // A branch, which also keeps the compiler from loading all columns at once.
                    if (column < 0 || column >= width)
                        continue;
                    const int flags = pinned(outside);
                    __global const T *pixel = image + (corner + column * image_column);
                    UNROLL for (int i = 0; i < PIXELS; i++, pixel += pitch)
                        pixels[i] = load_unless(flags & 1 << i, pixel, 0);
                    UNROLL for (int v = 0; v < WIDTH; v++)
                        if (j >= v && j - v < TAPS_ACROSS && j - v < across)
                            slide(sums + v * FILTERS * OUTPUTS, pixels,
                                  factors + (j - v) * FILTERS * TAPS, no_taps);
                }
                if (HAS_SUBTOTALS && ++chained == CHAIN / (TAPS * TAPS_ACROSS)) {
                    set_aside(subtotals, sums, WIDTH * FILTERS * OUTPUTS);
                    chained = 0;
                }
            }
        }
    }
    if (HAS_SUBTOTALS)
        add_back(subtotals, sums, WIDTH * FILTERS * OUTPUTS);

    const int rows = min(origin.rows, (INDEX)OUTPUTS);
    UNROLL for (int f = 0; f < FILTERS; f++) {
        const REAL shift = LOAD(T, bias, origin.bias + f * bias_f);
        UNROLL for (int v = 0; v < WIDTH; v++)
            finish_column(out + (origin.out + f * out_f + v * out_v), out_u,
                          sums + (v * FILTERS + f) * OUTPUTS, OUTPUTS,
                          v < origin.columns ? rows : 0, alpha, beta, shift);
    }
}
