// The tables of dualk.ops.elementwise.planning.pieces, which explains them, and how to find a
// piece and its terms there: written out, or with indices worked out from the picks.

#include "elementwise/terms.cl"

RECORD(Group, INDEX);
RECORD(Chunk, INDEX);
RECORD(Piece, INDEX);
RECORD(Term, long);
RECORD(Pick, PIECE_INDEX);
RECORD(PickedItem, long);

#define TABLES                                                                            \
    POINTER(INDEX, groups), POINTER(PIECE_INDEX, pieces), POINTER(long, terms),           \
        POINTER(INDEX, nests), const int nest_size
#define OPEN_TABLES \
    OPEN(INDEX, groups); OPEN(PIECE_INDEX, pieces); OPEN(long, terms); OPEN(INDEX, nests)

#define MY_RECORD(Type) ((__global const Type *)(groups + GROUP_WIDTH * get_group_id(0)))
#define NEST_OF(item) (nests + (item) * nest_size)

#if PICK_WIDTH
#define PICK(number) ((__global const Pick *)(picks + (long)(number) * PICK_WIDTH))
#define ITEM_OF(number) (PICKS_HAVE_ITEMS ? PICK(number)->item : 0)
#define FIND_PIECE(mine, number) find_piece(pieces, terms, number, mine->start, mine->stop)

INLINE Piece find_piece(__global const PIECE_INDEX *picks, __global const long *items,
                        const INDEX number, const INDEX start, const INDEX stop)
{
    const INDEX first = INC ? PICK(number)->first : number;
    const INDEX end = INC ? PICK(number + 1)->first : number + 1;
    const INDEX size = ((__global const PickedItem *)items)[ITEM_OF(first)].size;
    const Piece piece = {first, end, start, first < end ? min(stop, size) : 0};
    return piece;
}

INLINE Term find_term(__global const PIECE_INDEX *picks, __global const long *items,
                      const long number)
{
    const INDEX item = ITEM_OF(number), level = MASKED ? PICK(number)->level : 0;
    __global const PickedItem *const starts = (__global const PickedItem *)items + item;
    const Term found = {
        item, starts->dst + PICK(number)->dst, starts->a + PICK(number)->a, starts->x + level};
    return found;
}
#else
#define FIND_PIECE(mine, number) ((__global const Piece *)pieces)[number]

INLINE Term find_term(__global const INDEX *pieces, __global const long *terms, const long number)
{
    return ((__global const Term *)terms)[number];
}
#endif
