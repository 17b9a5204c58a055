// A work-item for each output. It visits only the taps that lie on a pixel, and its sum is
// compensated, so that one of any length is accurate.
#include "convolution/epilogue.cl"
#include "convolution/summation.cl"

RECORD(OutputAxis, long);
RECORD(Walk, long);

// The first tap that lies on a pixel, and that pixel. The tap is past the last if there is none.
INLINE long2 first_meeting(__global const Walk *walk, long origin)
{
    origin += walk->start;
    long tap = origin < 0 ? (walk->dilation - 1 - origin) / walk->dilation : 0;
    if (walk->spread == 1)
        return (long2)(tap, origin + tap * walk->dilation);
    const long gap = walk->spread - (origin + tap * walk->dilation) % walk->spread;
    tap += gap / walk->common * walk->inverse % walk->tap_step;
    const long position = origin + tap * walk->dilation, pixel = position / walk->spread;
    return (long2)(pixel * walk->spread == position ? tap : walk->taps, pixel);
}

KERNEL simple(CORRELATION_PARAMETERS, POINTER(OutputAxis, axes), POINTER(Walk, down),
              POINTER(Walk, across), long size, long channels, long image_step, long weights_step,
              int rank)
{
    OPEN_CORRELATION;
    OPEN(OutputAxis, axes);
    OPEN(Walk, down);
    OPEN(Walk, across);
    long rest = get_global_id(0);
    if (rest >= size)
        return;
    long out_at = 0, image_at = 0, weights_at = 0, bias_at = 0, top = 0, left = 0;
    for (int axis = 0; axis < rank; axis++) {
        const long index = rest % axes[axis].length;
        rest /= axes[axis].length;
        out_at += index * axes[axis].out;
        image_at += index * axes[axis].image;
        weights_at += index * axes[axis].weights;
        bias_at += index * axes[axis].bias;
        top += index * axes[axis].down;
        left += index * axes[axis].across;
    }
    REAL sum = 0, lost = 0;
    const long2 first_row = first_meeting(down, top), first_column = first_meeting(across, left);
    for (long r = first_row.x, row = first_row.y; r < down->taps && row < down->size;
         r += down->tap_step, row += down->pixel_step)
        for (long s = first_column.x, column = first_column.y;
             s < across->taps && column < across->size;
             s += across->tap_step, column += across->pixel_step) {
            const long pixel = image_at + row * down->image + column * across->image;
            const long tap = weights_at + r * down->weights + s * across->weights;
            for (long c = 0; c < channels; c++)
                add_compensated(&sum, &lost,
                                LOAD(T, image, pixel + c * image_step) *
                                    LOAD(T, weights, tap + c * weights_step));
        }
    finish(out + out_at, sum, alpha, beta, LOAD(T, bias, bias_at));
}
