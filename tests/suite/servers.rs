//! Real servers and tools, used by real clients.
