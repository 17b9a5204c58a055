// What the sparse kernels share: their records and parameters, and where a team's sum goes.
// dualk/arrays/sliced_ell.py and dualk/ops/gemv/planning/sparse.py explain the words.

RECORD(Task, long);
ALIGNED_RECORD(Slice, int, 16);
ALIGNED_RECORD(Lane, int, 8);

#define STEP (LANES * QUAD)
#define COEFFICIENT(name) const TOTAL name, POINTER(const VALUE, name##s), const long name##_stride
#define READ_COEFFICIENT(name) \
    (name##_stride == UNIFORM ? name : LOAD(VALUE, name##s, max(task->number, 0L) * name##_stride))

#define PARAMETERS \
    POINTER(const Task, tasks), POINTER(const int, words), POINTER(const VALUE, values), \
    POINTER(const X, x), POINTER(const uint, masks), POINTER(VALUE, y), \
    POINTER(const VALUE, y_in), POINTER(TOTAL, partials), POINTER(TOTAL, pieces), \
    COEFFICIENT(alpha), COEFFICIENT(beta), COEFFICIENT(gamma)

#define OPEN_PARAMETERS \
    OPEN(const Task, tasks); OPEN(const int, words); OPEN(const VALUE, values); OPEN(const X, x); \
    OPEN(VALUE, y); OPEN(const VALUE, y_in); OPEN(TOTAL, partials); OPEN(TOTAL, pieces); \
    OPEN(const VALUE, alphas); OPEN(const VALUE, betas); OPEN(const VALUE, gammas); \
    __global const Task *const task = tasks + get_group_id(0); \
    __global const Slice *const slices = (__global const Slice *)(words + task->slices); \
    __global const Lane *const lanes = (__global const Lane *)(words + task->lanes); \
    __global const ushort *const gaps = (__global const ushort *)(words + task->gaps); \
    __global const ushort *const upper_gaps = (__global const ushort *)(words + task->upper_gaps)

// A macro, so that a loop over rows reads the task and the coefficients only once.
#define READ_TARGET \
    const TOTAL my_alpha = READ_COEFFICIENT(alpha), my_beta = READ_COEFFICIENT(beta); \
    const TOTAL my_gamma = READ_COEFFICIENT(gamma); \
    const long y_start = task->y, y_row = task->y_row, y_batch = task->y_batch; \
    const long y_in_start = task->y_in, y_in_row = task->y_in_row, y_in_batch = task->y_in_batch; \
    const bool is_partial = task->number == PARTIAL

#define WRITE(row, column, sum) do { \
    const long at = y_start + (row) * y_row + (column) * y_batch; \
    const long before = y_in_start + (row) * y_in_row + (column) * y_in_batch; \
    if ((row) < 0) { \
        pieces[task->pieces + (FIRST_PIECE - (row)) * task->batch + (column)] = (sum); \
    } else if (is_partial) { \
        partials[at] = (sum); \
    } else { \
        const TOTAL old = my_beta != 0 ? LOAD(VALUE, y_in, before) : 0; \
        const TOTAL result = my_gamma + my_beta * old + my_alpha * (sum); \
        STORE(VALUE, y, at, result); \
    } \
} while (0)

#define TOTAL4 JOIN(TOTAL, 4)
#if BATCH == 1
typedef TOTAL Sums;
#define LOAD_X(p) LOAD(X, p, 0)
#else
typedef JOIN(TOTAL, BATCH) Sums;
#define LOAD_X(p) \
    (THREADS == 1 ? LOAD_UNALIGNED(X, BATCH, p) : LOAD_VECTOR(X, BATCH, p))
#endif

// Add a product, unless its factor from x is zero.
INLINE Sums add_product(Sums sum, TOTAL a, Sums v)
{
    return v != 0 ? sum + a * v : sum;
}
