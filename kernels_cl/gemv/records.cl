// The records and arguments that dualk.ops.gemv.planning makes, which also explains the words.
// FACTOR is the type of A and x, OUTPUT that of y, TOTAL that of sums, and INDEX that of records.

ALIGNED_RECORD(Task, INDEX, 16);
ALIGNED_RECORD(Product, INDEX, 16);

typedef struct {
    Task task;
    Product product;
} Record;

typedef struct {
    __global const INDEX *table;
    __global const FACTOR *A, *x;
    __global OUTPUT *y;
    __global const OUTPUT *y_in;
    __global TOTAL *partials;
} Operands;

typedef struct {
    TOTAL alpha, beta, gamma;
} Scales;

#if BATCH
#define IF_BATCH(value) (value)
#else
#define IF_BATCH(value) 0
#endif

#define AT(Type, table, place) ((__global const Type *)((table) + (long)(place) * UNIT))

#define COEFFICIENT(name) const TOTAL name, POINTER(OUTPUT, name##s), const long name##_stride

#define GEMV_PARAMETERS                                                                     \
    POINTER(INDEX, table),                                                                  \
    POINTER(FACTOR, A), POINTER(FACTOR, x), POINTER(OUTPUT, y), POINTER(OUTPUT, y_in),      \
    POINTER(TOTAL, partials), COEFFICIENT(alpha), COEFFICIENT(beta), COEFFICIENT(gamma)

#define OPEN_GEMV_PARAMETERS                                                                \
    OPEN(INDEX, table);                                                                     \
    OPEN(FACTOR, A); OPEN(FACTOR, x); OPEN(OUTPUT, y); OPEN(OUTPUT, y_in);                  \
    OPEN(TOTAL, partials); OPEN(OUTPUT, alphas); OPEN(OUTPUT, betas); OPEN(OUTPUT, gammas); \
    const Operands operands = {table, A, x, y, y_in, partials}

#define SCALE(name, number) \
    (name##_stride == UNIFORM ? name : LOAD(OUTPUT, name##s, (number) * name##_stride))

// A partial sum takes nothing from y_in.
#define SCALES(i) \
    ((i) == PARTIAL ? (Scales){1, 0, 0} \
                    : (Scales){SCALE(alpha, i), SCALE(beta, i), SCALE(gamma, i)})
