// An operand's element of type T, as a V.

INLINE V JOIN(read_, T)(Bases bases, const Operand operand, const int line, const int place)
{
    V value = CONSTANT_OF(T, BITS, operand);
    if (operand.stride != CONSTANT)
        value = LOAD(T, LOCATE(T, operand, line, place), 0);
    return value;
}
