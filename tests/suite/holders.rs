//! Which function the reports name as the holder of memory.
