// A load that may fall in the padding.
// `load_unless` gives `source[index]`, or 0 if any flag is set. `index` is not negative, and
// `source` is only read.
//
// NVIDIA's compiler moves a conditional load's whole address under its condition, and computes it
// anew for each load, so there the load is spelled out, as in the CUDA back end.

#define HAS_32_BITS(type) JOIN(HAS_32_BITS_, type)
#define HAS_32_BITS_float 1
#define HAS_32_BITS_int 1

#if defined(__NV_CL_C_VERSION) && HAS_32_BITS(T) && HAS_32_BITS(INDEX)

INLINE float load_unless(int flags, __global const float *source, int index)
{
    float value;
    asm volatile("{ .reg .pred p; .reg .b64 a; setp.eq.b32 p, %1, 0; mov.b32 %0, 0;"
                 " mad.wide.u32 a, %3, 4, %2; @p ld.global.nc.b32 %0, [a]; }"
                 : "=&f"(value)
                 : "r"(flags), "l"((ulong)source), "r"(index));
    return value;
}

// A value that is computed here and then kept.
INLINE int pinned(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

#else

INLINE REAL load_unless(int flags, __global const T *source, INDEX index)
{
    return flags ? 0 : LOAD(T, source, index);
}

INLINE int pinned(int value) { return value; }

#endif
