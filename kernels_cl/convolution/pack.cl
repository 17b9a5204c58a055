// A work-group writes one tile of the right operand just as it will lie in local memory, rounded or
// split.
#include "convolution/matrices.cl"

#define COUNT (CHUNK * PER_WORD)
#define TURNS ((COLUMNS * 8 + THREADS - 1) / THREADS)

typedef struct {
    int column, step, right;
} Task;

KERNEL pack(POINTER(Bits, right), POINTER(uint, packed), POINTER(Task, tasks), POINTER(int, lines),
            POINTER(int, terms))
{
    OPEN(Bits, right);
    OPEN(uint, packed);
    OPEN(Task, tasks);
    OPEN(int, lines);
    OPEN(int, terms);
    const uint me = get_local_id(0);
    if (me / 8 >= COLUMNS)
        return;
    const Task task = tasks[get_group_id(0)];
    uint loaded[TURNS][COUNT];
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
        const int line = task.right + lines[3 * (task.column + turn * THREADS / 8 + me / 8)];
        UNROLL for (int k = 0; k < COUNT; k++) {
            const int offset = terms[(task.step * 8 + me % 8) * COUNT + k];
            load_words(&loaded[turn][k], right, line + (uint)offset, 1, offset == NOTHING);
        }
    }
    __global uint *const tile = packed + get_group_id(0) * PLANES * COLUMNS * LINE;
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
        uint words[PLANES][CHUNK];
        UNROLL for (int k = 0; k < CHUNK; k++) {
#if ARITHMETIC == SPLIT
            split(&words[0][k], &words[1][k], loaded[turn][k], false);
#elif ARITHMETIC == TF32
            words[0][k] = to_tf32(loaded[turn][k]);
#else
            words[0][k] = paired(loaded[turn][2 * k], loaded[turn][2 * k + 1], false);
#endif
        }
        UNROLL for (int plane = 0; plane < PLANES; plane++) {
            const uint line = plane * COLUMNS + turn * THREADS / 8 + me / 8;
            STORE_VECTOR(uint, 4, tile + chunk_at(line, me % 8), vload4(0, words[plane]));
        }
    }
}
