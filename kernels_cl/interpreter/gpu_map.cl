// A map on a GPU. A work-item loads the inputs of HELD elements before it needs any.

#define DECLARE_HELD(number, T, V) V held##number[HELD];
#define READ_HELD(number, T, V) held##number[turn] = read_##T(bases, MAP_OPERAND(number), lines[turn], places[turn]);
#define INPUT(number) held##number[turn]
#define DECLARE_RESULT(number, T, V) V value##number;
#define WRITE_RESULT(number, T, V) STORE(T, LOCATE(T, MAP_OPERAND(number), lines[turn], places[turn]), 0, value##number);

INLINE void RUN(ACTION_PARAMETERS)
{
    const Header header = RECORD_AT(Header, start);
    const int threads = get_local_size(0);
    for (int first = get_local_id(0); first < header.count; first += HELD * threads) {
        int lines[HELD], places[HELD];
        INPUTS(DECLARE_HELD)
        UNROLL for (int turn = 0; turn < HELD; turn++) {
            const int slot = first + turn * threads;
            if (turn == 0 || slot < header.count) {
                lines[turn] = (uint)slot / (uint)header.length;
                places[turn] = slot - lines[turn] * header.length;
                INPUTS(READ_HELD)
            }
        }
        UNROLL for (int turn = 0; turn < HELD; turn++) {
            if (turn == 0 || first + turn * threads < header.count) {
                OUTPUTS(DECLARE_RESULT)
                COMPUTE;
                OUTPUTS(WRITE_RESULT)
            }
        }
    }
}
