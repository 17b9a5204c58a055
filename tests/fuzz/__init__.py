"""A differential fuzzer: numbered random calls and recordings, against the specs' references."""
