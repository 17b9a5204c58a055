// A work-item for each output. It keeps what each addition rounds off, and adds that at the end,
// so that a sum of any length is accurate.
#include "convolution/epilogue.cl"

typedef struct {
    long length, out, image, weights, bias, down, across;
} Axis;

typedef struct {
    long taps, start, dilation, spread, size, image, weights;
} Window;

// The pixel under a tap, or -1 if there is none.
INLINE long pixel_under(__global const Window *window, long origin, long tap)
{
    const long position = origin + window->start + tap * window->dilation;
    const long pixel = position / window->spread;
    return position >= 0 && pixel < window->size && pixel * window->spread == position ? pixel : -1;
}

KERNEL simple(CORRELATION_PARAMETERS, POINTER(Axis, axes), POINTER(Window, down),
              POINTER(Window, across), long size, long channels, long image_step, long weights_step)
{
    OPEN_CORRELATION;
    OPEN(Axis, axes);
    OPEN(Window, down);
    OPEN(Window, across);
    long rest = get_global_id(0);
    if (rest >= size)
        return;
    long out_at = 0, image_at = 0, weights_at = 0, bias_at = 0, top = 0, left = 0;
    for (int axis = 0; axis < 5; axis++) {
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
    for (long r = 0; r < down->taps; r++) {
        const long row = pixel_under(down, top, r);
        for (long s = 0; row >= 0 && s < across->taps; s++) {
            const long column = pixel_under(across, left, s);
            const long pixel = image_at + row * down->image + column * across->image;
            const long tap = weights_at + r * down->weights + s * across->weights;
            for (long c = 0; column >= 0 && c < channels; c++) {
                const REAL term = LOAD(T, image, pixel + c * image_step) *
                                  LOAD(T, weights, tap + c * weights_step);
                const REAL next = sum + term;
                lost += (sum - next) + term;
                sum = next;
            }
        }
    }
    finish(out + out_at, isfinite(lost) ? sum + lost : sum, alpha, beta, LOAD(T, bias, bias_at));
}
