// A map on a CPU, whose one work-item takes WIDTH elements of a line at a time.

#define HOLD_OPERAND(number, T, V) const Operand operand##number = MAP_OPERAND(number);
#define READ_INPUT(number, T, V) const VALUES(V) value##number = read_##T(bases, operand##number, line, place, room);
#define INPUT(number) value##number
#define DECLARE_RESULT(number, T, V) VALUES(V) value##number;
#define WRITE_RESULT(number, T, V) \
    write_##T(LOCATE(T, operand##number, line, place), operand##number.stride, room, value##number);

APART void RUN(ACTION_PARAMETERS)
{
    const Header header = RECORD_AT(Header, start);
    INPUTS(HOLD_OPERAND) OUTPUTS(HOLD_OPERAND)
    for (int line = 0; line * header.length < header.count; line++) {
        for (int place = 0; place < header.length; place += WIDTH) {
            const int room = header.length - place;
            INPUTS(READ_INPUT) OUTPUTS(DECLARE_RESULT)
            COMPUTE;
            OUTPUTS(WRITE_RESULT)
        }
    }
}
