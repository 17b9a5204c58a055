// The interpreter: each work-group runs the records of its pages in order, `turns` times.

INLINE void pick(const Words start, Bases bases)
{
    const Choice choice = RECORD_AT(Choice, start + HEADER_WORDS);
    const Base source = address_of(bases, choice.number_low, choice.number_high);
    const long count = RECORD_AT(Header, start).count;
    long number = choice.is_wide ? *(__global const long *)source : *(__global const int *)source;
    if (number < 0 || number >= count)
        number = (number % count + count) % count;
    const long address = joined(choice.first_low, choice.first_high) + number * joined(choice.pitch_low, choice.pitch_high);
    start[choice.target] = (int)address;
    start[choice.target + 1] = (int)(address >> 32);
}

#define BUFFER_PARAMETER(number) , POINTER(uchar, base##number)
#define NOTE_BASE(number) bases[number] = base##number##_buffer;
#define RUN_ACTION(number) case number: run##number(start, bases, scratch); break;

#if THREADS == 1
#define BARRIER()
KERNEL
#else
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
__kernel void
#endif
interpret(POINTER(int, pages), const int width, const int threads, const int turns BUFFERS(BUFFER_PARAMETER))
{
    OPEN(int, pages);
    SHARED int page[MOST_WORDS] __attribute__((aligned(16)));
    SHARED Base bases[MOST_BUFFERS];
    SHARED long scratch[THREADS];
    if (get_local_id(0) == 0) {
        BUFFERS(NOTE_BASE)
    }
    int loaded = -1;
    for (int turn = 0; turn < turns; turn++) {
        for (int number = get_group_id(0); number >= 0;) {
            if (number != loaded) {
                BARRIER();
                for (int word = 4 * get_local_id(0); word < width; word += 4 * threads)
                    vstore4(LOAD_VECTOR(int, 4, pages + (long)number * width + word), 0, page + word);
                BARRIER();
                loaded = number;
            }
            Words start = page;
            for (; RECORD_AT(Header, start).code != END; start += RECORD_AT(Header, start).size) {
                switch (RECORD_AT(Header, start).code) {
                case PICK:
                    if (get_local_id(0) == 0)
                        pick(start, bases);
                    break;
                    ACTIONS(RUN_ACTION)
                }
                BARRIER();
            }
            number = RECORD_AT(Header, start).count;
        }
    }
}
