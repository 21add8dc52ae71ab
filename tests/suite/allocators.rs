//! Allocators that we observe: they never mix with ours, and are seen whole.
