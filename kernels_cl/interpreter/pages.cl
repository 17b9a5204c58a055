// The interpreter: each work-group runs the records of its pages in order, `turns` times.

INLINE void pick(ACTION_PARAMETERS)
{
    for (; slot < count; slot += get_local_size(0)) {
        const Words words = start + HEADER_WORDS + slot * CHOICE_WORDS;
        const Choice choice = RECORD_AT(Choice, words);
        const Base source = address_of(bases, choice.number_low, choice.number_high);
        long number = choice.is_long ? *(__global const long *)source : *(__global const int *)source;
        if (number < 0 || number >= choice.rows)
            number = (number % choice.rows + choice.rows) % choice.rows;
        const long address = joined(choice.first_low, choice.first_high) + number * choice.pitch;
        words[choice.target] = (int)address;
        words[choice.target + 1] = (int)(address >> 32);
    }
}

#define BUFFER_PARAMETER(number) , POINTER(uchar, base##number)
#define NOTE_BASE(number) bases[number] = base##number##_buffer;
#define RUN_ACTION(number) case number: run##number(start, slot, header.count, bases, scratch); break;

#if THREADS == 1
#define BARRIER()
KERNEL
#else
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
__kernel void
#endif
interpret(POINTER(Start, starts), POINTER(int, pages), const int width, const int threads, const int turns BUFFERS(BUFFER_PARAMETER))
{
    OPEN(Start, starts); OPEN(int, pages);
    const Start mine = starts[get_group_id(0)];
    SHARED int page[MOST_WORDS] __attribute__((aligned(16)));
    SHARED Base bases[MOST_BUFFERS];
    SHARED long scratch[SHUFFLES ? 1 : THREADS];
    if (get_local_id(0) == 0) {
        BUFFERS(NOTE_BASE)
    }
    int loaded = -1;
    for (int turn = 0; turn < turns; turn++) {
        for (int number = mine.page; number >= 0;) {
            if (number != loaded) {
                BARRIER();
                __global const int *const source = pages + (long)number * width;
                for (int word = 4 * get_local_id(0); word < width; word += 4 * threads) {
                    const long2 steps = LOAD_VECTOR(long, 2, source + word + (mine.tile ? width : 0));
                    vstore4(as_int4(LOAD_VECTOR(long, 2, source + word) + mine.tile * steps), 0, page + word);
                }
                BARRIER();
                loaded = number;
            }
            Header next = RECORD_AT(Header, page);
            for (Words start = page; next.code != 2 * END;) {
                const Header header = next;
                const int slot = ((int)get_local_id(0) - header.first_thread) & (threads - 1);
                next = RECORD_AT(Header, start + header.size);
                if (slot < header.count) {
                    switch (header.code >> 1) {
                    case PICK: pick(start, slot, header.count, bases, scratch); break;
                        ACTIONS(RUN_ACTION)
                    }
                }
                if (header.code & 1)
                    BARRIER();
                start += header.size;
            }
            number = next.count;
        }
    }
}
