//! Files, pipes and terminals against real Linux.
