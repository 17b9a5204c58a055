// A map on a CPU, whose one work-item takes WIDTH elements of a line at a time.

#define HOLD_OPERAND(number, T, V) const Operand operand##number = OPERAND(number);
#define READ_INPUT(number, T, V) const VALUES(V) value##number = read_##T(bases, operand##number, line, place, room);
#define INPUT(number) value##number
#define OUTPUT(number) &value##number
#define DECLARE_RESULT(number, T, V) VALUES(V) value##number;
#define WRITE_RESULT(number, T, V) \
    write_##T(LOCATE(T, operand##number, line, place), operand##number.stride, room, value##number);

APART void RUN(ACTION_PARAMETERS)
{
    const Slots slots = RECORD_AT(Slots, start + HEADER_WORDS);
    for (Words operands = AFTER_SLOTS; slot < count; slot += slots.in_instance, operands += OPERANDS * OPERAND_WORDS) {
        INPUTS(HOLD_OPERAND) OUTPUTS(HOLD_OPERAND)
        for (int line = 0; line * slots.in_line < slots.in_instance; line++) {
            for (int place = 0; place < slots.in_line; place += WIDTH) {
                const int room = slots.in_line - place;
                INPUTS(READ_INPUT) OUTPUTS(DECLARE_RESULT)
                COMPUTE;
                OUTPUTS(WRITE_RESULT)
            }
        }
    }
}
