"""From the calls of a recording to few launches: entries → dependences → batches → launches."""
