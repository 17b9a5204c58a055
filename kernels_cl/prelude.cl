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

// Elements of any type T, through pointers to global memory. A half is read as a float, which
// needs no extension. The vectors of n elements must be aligned to their size.
#define LOAD(T, p, i) JOIN(LOAD_, IS_HALF(T))(p, i)
#define STORE(T, p, i, value) JOIN(STORE_, IS_HALF(T))(p, i, value)
#define LOAD_VECTOR(T, n, p) JOIN(LOAD_VECTOR_, IS_HALF(T))(T, n, p)
#define STORE_VECTOR(T, n, p, value) JOIN(STORE_VECTOR_, IS_HALF(T))(T, n, p, value)
#define LOAD_UNALIGNED(T, n, p) JOIN(LOAD_UNALIGNED_, IS_HALF(T))(n, p)
#define STORE_UNALIGNED(T, n, p, value) JOIN(STORE_UNALIGNED_, IS_HALF(T))(n, p, value)

#define LOAD_0(p, i) ((p)[i])
#define LOAD_1(p, i) vload_half(0, (p) + (i))
#define STORE_0(p, i, value) ((p)[i] = (value))
#define STORE_1(p, i, value) vstore_half(value, 0, (p) + (i))
#define LOAD_VECTOR_0(T, n, p) (*(__global const JOIN(T, n) *)(p))
#define LOAD_VECTOR_1(T, n, p) JOIN(vloada_half, n)(0, p)
#define STORE_VECTOR_0(T, n, p, value) (*(__global JOIN(T, n) *)(p) = (value))
#define STORE_VECTOR_1(T, n, p, value) JOIN(vstorea_half, n)(value, 0, p)
#define LOAD_UNALIGNED_0(n, p) JOIN(vload, n)(0, p)
#define LOAD_UNALIGNED_1(n, p) JOIN(vload_half, n)(0, p)
#define STORE_UNALIGNED_0(n, p, value) JOIN(vstore, n)(value, 0, p)
#define STORE_UNALIGNED_1(n, p, value) JOIN(vstore_half, n)(value, 0, p)

#define IS_HALF(T) JOIN(IS_HALF_, T)
#define IS_HALF_half 1
#define IS_HALF_float 0
#define IS_HALF_double 0
#define IS_HALF_char 0
#define IS_HALF_uchar 0
#define IS_HALF_short 0
#define IS_HALF_ushort 0
#define IS_HALF_int 0
#define IS_HALF_uint 0
#define IS_HALF_long 0
#define IS_HALF_ulong 0
