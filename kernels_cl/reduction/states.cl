// The arithmetic of reduce: elements become states, which are merged and then finished.
// It works on one state, or on a vector of them if VECTOR is a length and not blank.

// The order counts: ops up to PROD add or multiply, and those from MAX on seek the greatest.
#define SUM 0
#define MEAN 1
#define NORM 2
#define PROD 3
#define MIN 4
#define ARGMIN 5
#define ALL 6
#define MAX 7
#define ARGMAX 8
#define ANY 9
#define HAS_POSITIONS (OP == ARGMIN || OP == ARGMAX)

#define MANY(T) JOIN(T, VECTOR)
#define CONVERT(T, value) JOIN(convert_, MANY(T))(value)
typedef MANY(LOADED) Elements;
typedef MANY(VALUE) Values;
typedef MANY(INTEGER) Tags;
// What comparing Values gives. A vector's `?:` needs a condition as wide as its operands.
typedef MANY(MASK) Mask;

typedef struct {
    Values value;
#if PADDED
    MANY(int) unused;  // Mesa's compiler can lose data in a struct that it has to pad itself.
#endif
    Tags tag;
} State;

INLINE State state_of(Values value, Tags tag)
{
    const State state = {.value = value, .tag = tag};
    return state;
}

INLINE State lift(Elements element, Tags position)
{
#if AS_TRUTH
    return state_of(CONVERT(VALUE, CONVERT(int, element != (Elements)0) & 1), position);
#elif SCALED
    const Mask large = fabs(element) > LARGE, small = fabs(element) < SMALL;
    const Values value = element * (large ? (Values)DOWN : small ? (Values)UP : (Values)1);
    return state_of(value * value, CONVERT(INTEGER, (large & (Mask)1) - (small & (Mask)1)));
#else
    const Values value = CONVERT(VALUE, element);
    return state_of(OP == NORM ? value * value : value, position);
#endif
}

// NaN beats every number, and nothing beats NaN.
INLINE Mask beats(Values a, Values b)
{
    return !(OP >= MAX ? a <= b : a >= b) & (b == b);
}

INLINE State choose(Mask second, State a, State b)
{
    return state_of(second ? b.value : a.value, CONVERT(INTEGER, second) ? b.tag : a.tag);
}

#if SCALED
INLINE Values lowered(Values value, Tags levels)
{
    const Values factor = CONVERT(MASK, levels == 1) ? (Values)DOWN : (Values)0;
    return CONVERT(MASK, levels == 0) ? value : value * DOWN * factor;
}
#endif

// The state of two, where the elements of `a` come first.
INLINE State follow(State a, State b)
{
#if SCALED
    const Tags level = max(a.tag, b.tag);
    return state_of(lowered(a.value, level - a.tag) + lowered(b.value, level - b.tag), level);
#elif OP <= PROD
    return state_of(OP == PROD ? a.value * b.value : a.value + b.value, a.tag);
#else
    return choose(beats(b.value, a.value), a, b);
#endif
}

// The state of two, in any order.
INLINE State merge(State a, State b)
{
#if HAS_POSITIONS
    const Mask earlier = CONVERT(MASK, b.tag < a.tag);
    return choose(beats(b.value, a.value) | (earlier & !beats(a.value, b.value)), a, b);
#else
    return follow(a, b);
#endif
}

// Some devices round a float's quotient and root loosely, so these are taken in PRECISE.
#if HAS_POSITIONS
#define FINISH(value, tag, terms) (tag)
#elif OP == MEAN
#define FINISH(value, tag, terms) ((VALUE)((PRECISE)(value) / (terms)))
#elif SCALED
#define FINISH(value, tag, terms) (sqrt(value) * ((tag) > 0 ? UP : (tag) < 0 ? DOWN : 1))
#elif OP == NORM
#define FINISH(value, tag, terms) ((VALUE)sqrt((PRECISE)(value)))
#else
#define FINISH(value, tag, terms) (value)
#endif

// Leaves in lane 0 the `count` totals of all lanes, whose work-items lie `spacing` apart.
// A lane hands in its states only once, so one barrier a round is enough.
#define MERGE_LANES(totals, count, spacing) \
    __local VALUE handed_values[count * THREADS]; \
    __local INTEGER handed_tags[TAGGED ? count * THREADS : 1]; \
    for (int span = 1; span < lanes; span *= 2) { \
        const int role = lane & (2 * span - 1); \
        if (role == span) \
            UNROLL for (int each = 0; each < count; each++) { \
                handed_values[each * THREADS + me] = totals[each].value; \
                if (TAGGED) \
                    handed_tags[each * THREADS + me] = totals[each].tag; \
            } \
        barrier(CLK_LOCAL_MEM_FENCE); \
        if (role == 0 && lane + span < lanes) \
            UNROLL for (int each = 0; each < count; each++) { \
                const int slot = each * THREADS + me + span * spacing; \
                const State other = state_of(handed_values[slot], TAGGED ? handed_tags[slot] : 0); \
                totals[each] = merge(totals[each], other); \
            } \
    }

// For vectors of 16: their elements' positions, and a merge that leaves the total in each element.
#define IOTA ((Tags)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#define MERGE_WITH(state, order) state = merge(state, state_of(state.value.order, state.tag.order))
#define MERGE_ELEMENTS(state) \
    MERGE_WITH(state, s89abcdef01234567); \
    MERGE_WITH(state, s45670123cdef89ab); \
    MERGE_WITH(state, s23016745ab89efcd); \
    MERGE_WITH(state, s1032547698badcfe)
