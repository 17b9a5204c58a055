// A term's entry for one operand, which is loaded as one vector and then read by its fields' names.

RECORD(Entry, INDEX);
typedef JOIN(INDEX, 2) EntryVector;

INLINE Entry as_entry(EntryVector vector) { return (Entry){vector.x, vector.y}; }
