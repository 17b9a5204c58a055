// The records of a page, and how they name memory. dualk.fusion.records explains them.

RECORD(Start, int);
ALIGNED_RECORD(Header, int, 16);
ALIGNED_RECORD(Slots, int, 16);
ALIGNED_RECORD(Operand, int, 16);
ALIGNED_RECORD(Dots, int, 16);
RECORD(Choice, int);

// What a work-group shares. PoCL loses local memory that is passed to a function that it does not inline.
#if THREADS == 1
#define SHARED __private
#else
#define SHARED __local
#endif

typedef SHARED int *Words;
typedef __global uchar *Base;
typedef SHARED const Base *const Bases;

// What every action takes: its record, the work-item's first slot and the count of them, the launch's
// buffers, and room for a value from each work-item.
#define ACTION_PARAMETERS const Words start, int slot, const int count, Bases bases, SHARED long *scratch
#define RECORD_AT(Name, words) (*(SHARED const Name *)(words))
#define OPERAND(number) RECORD_AT(Operand, operands + OPERAND_WORDS * (number))
#define AFTER_SLOTS (start + HEADER_WORDS + SLOTS_WORDS)
enum { MATRIX, VECTOR, ALPHA, BETA, GAMMA, ADDEND, RESULT, PRODUCT_OPERANDS };

// A slot's instance, its line in that, and its place in that.
INLINE int3 find(const Words start, int slot)
{
    const Slots slots = RECORD_AT(Slots, start + HEADER_WORDS);
    const int instance = mul_hi(2u * slot, (uint)slots.instance_inverse);
    slot -= instance * slots.in_instance;
    const int line = mul_hi(2u * slot, (uint)slots.line_inverse);
    return (int3)(instance, line, slot - line * slots.in_line);
}

INLINE long joined(const int low, const int high)
{
    return upsample(high, (uint)low);
}

INLINE Base address_of(Bases bases, const int low, const int high)
{
    const int shift = BUFFER_SHIFT - 32;
    return bases[high >> shift] + joined(low, high & ((1 << shift) - 1));
}

#define LOCATE(T, operand, line, place) \
    ((__global T *)address_of(bases, (operand).low, (operand).high) + ((line) * (operand).line_stride + (place) * (operand).stride))

// The value of a constant, whose bits are those of an element of type T.
#define CONSTANT_OF(T, BITS, operand) JOIN(FROM_BITS_, FORMAT(T))(T, (BITS)joined((operand).low, (operand).high))
#define FROM_BITS_0(T, bits) JOIN(as_, T)(bits)
#define FROM_BITS_1(T, bits) from_half(bits)
#define FROM_BITS_2(T, bits) FROM_BFLOAT(, bits)

INLINE float from_half(const ushort bits)
{
    return vload_half(0, (const __private half *)&bits);
}
