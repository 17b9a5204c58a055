// Comes before every kernel. THREADS, the size of the work-group, is always defined.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

// A pointer arrives as a buffer and a count of bytes: declare it with POINTER, then OPEN it.
#define POINTER(T, name) __global uchar *name##_buffer, const long name##_offset
#define OPEN(T, name) __global T *const name = (__global T *)(name##_buffer + name##_offset)

// A table's record: a struct with the fields of the schema `Name` that Kernel.of was given, each a T.
// An aligned one is padded to a multiple of `bytes`, and can be read with vector loads.
#define RECORD(Name, T) typedef struct { T Name##_FIELDS; } Name
#define ALIGNED_RECORD(Name, T, bytes) \
    typedef struct __attribute__((aligned(bytes))) { T Name##_FIELDS; } Name

// Elements of any type T, through pointers to global memory. A half or a bfloat is read as a float,
// which needs no extension. The vectors of n elements must be aligned to their size.
#define LOAD(T, p, i) JOIN(LOAD_, FORMAT(T))(p, i)
#define STORE(T, p, i, value) JOIN(STORE_, FORMAT(T))(p, i, value)
#define LOAD_VECTOR(T, n, p) JOIN(LOAD_VECTOR_, FORMAT(T))(T, n, p)
#define STORE_VECTOR(T, n, p, value) JOIN(STORE_VECTOR_, FORMAT(T))(T, n, p, value)
#define LOAD_UNALIGNED(T, n, p) JOIN(LOAD_UNALIGNED_, FORMAT(T))(n, p)
#define STORE_UNALIGNED(T, n, p, value) JOIN(STORE_UNALIGNED_, FORMAT(T))(n, p, value)

#define LOAD_0(p, i) ((p)[i])
#define STORE_0(p, i, value) ((p)[i] = (value))
#define LOAD_VECTOR_0(T, n, p) (*(__global const JOIN(T, n) *)(p))
#define STORE_VECTOR_0(T, n, p, value) (*(__global JOIN(T, n) *)(p) = (value))
#define LOAD_UNALIGNED_0(n, p) JOIN(vload, n)(0, p)
#define STORE_UNALIGNED_0(n, p, value) JOIN(vstore, n)(value, 0, p)

#define LOAD_1(p, i) vload_half(0, (p) + (i))
#define STORE_1(p, i, value) vstore_half(value, 0, (p) + (i))
// As integers, a vector's halves are sure to move in one piece.
#define LOAD_VECTOR_1(T, n, p) WIDENED_1(n, LOAD_VECTOR_0(ushort, n, p))
#define STORE_VECTOR_1(T, n, p, value)                             \
    do {                                                           \
        JOIN(ushort, n) narrow;                                    \
        JOIN(vstore_half, n)(value, 0, (__private half *)&narrow); \
        STORE_VECTOR_0(ushort, n, p, narrow);                      \
    } while (0)
#define LOAD_UNALIGNED_1(n, p) JOIN(vload_half, n)(0, p)
#define STORE_UNALIGNED_1(n, p, value) JOIN(vstore_half, n)(value, 0, p)

typedef ushort bfloat;
#define LOAD_2(p, i) FROM_BFLOAT(, (p)[i])
#define STORE_2(p, i, value) ((p)[i] = TO_BFLOAT(, value))
#define LOAD_VECTOR_2(T, n, p) FROM_BFLOAT(n, LOAD_VECTOR_0(ushort, n, p))
#define STORE_VECTOR_2(T, n, p, value) STORE_VECTOR_0(ushort, n, p, TO_BFLOAT(n, value))
#define LOAD_UNALIGNED_2(n, p) FROM_BFLOAT(n, LOAD_UNALIGNED_0(n, p))
#define STORE_UNALIGNED_2(n, p, value) STORE_UNALIGNED_0(n, p, TO_BFLOAT(n, value))

// The floats of the bits of n halves or bfloats.
#define WIDENED(T, n, bits) JOIN(WIDENED_, FORMAT(T))(n, bits)
#define WIDENED_1(n, bits) JOIN(widened_halves, n)(bits)
#define WIDENED_2(n, bits) FROM_BFLOAT(n, bits)
#define WIDENING(n) \
    INLINE float##n widened_halves##n(const ushort##n bits) { return vload_half##n(0, (const __private half *)&bits); }
WIDENING(2) WIDENING(4) WIDENING(8) WIDENING(16)

// A bfloat is the upper half of a float. A wider value is first cut to a float whose last bit says
// if anything was lost, so as to round only once. For a scalar, n is empty.
#define FROM_BFLOAT(n, bits) JOIN(as_float, n)(JOIN(convert_uint, n)(bits) << 16)
#define TO_BFLOAT(n, value) JOIN(convert_ushort, n)(UPPER_HALF(n, ODD_FLOAT(n, value)))
#define UPPER_HALF(n, bits) \
    (((bits & 0x7FFFFFFFu) > 0x7F800000u ? bits | 0x400000u : bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16)
#define ODD_FLOAT(n, value) \
    (BITS_OF(n, _rtz, value) | (BITS_OF(n, _rtp, value) ^ BITS_OF(n, _rtn, value)) & 1u)
#define BITS_OF(n, rounding, value) JOIN(as_uint, n)(JOIN(JOIN(convert_float, n), rounding)(value))

#define FORMAT(T) JOIN(FORMAT_, T)
#define FORMAT_half 1
#define FORMAT_bfloat 2
#define FORMAT_float 0
#define FORMAT_double 0
#define FORMAT_char 0
#define FORMAT_uchar 0
#define FORMAT_short 0
#define FORMAT_ushort 0
#define FORMAT_int 0
#define FORMAT_uint 0
#define FORMAT_long 0
#define FORMAT_ulong 0
