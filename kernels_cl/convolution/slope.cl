// The gradient before an activation, from its output: a work-item for each element.

#define SLOPED_RELU(gradient, y) (y <= 0 ? 0 : gradient)
#define SLOPED_TANH(gradient, y) (gradient * (1 - y) * (1 + y))
#define SLOPED_SIGMOID(gradient, y) (gradient * (1 - y) * y)

RECORD(SlopeAxis, long);

KERNEL slope(POINTER(T, grad_y), POINTER(T, y), POINTER(T, sloped), POINTER(SlopeAxis, axes),
             long size)
{
    OPEN(T, grad_y);
    OPEN(T, y);
    OPEN(T, sloped);
    OPEN(SlopeAxis, axes);
    const long element = get_global_id(0);
    if (element >= size)
        return;
    long rest = element, grad_y_at = 0, y_at = 0;
    for (int axis = 0; axis < 4; axis++) {
        const long index = rest % axes[axis].length;
        rest /= axes[axis].length;
        grad_y_at += index * axes[axis].grad_y;
        y_at += index * axes[axis].y;
    }
    const REAL gradient = LOAD(T, grad_y, grad_y_at), output = LOAD(T, y, y_at);
    STORE(T, sloped, element, JOIN(SLOPED_, ACTIVATION)(gradient, output));
}
