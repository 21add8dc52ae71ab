/* On any other host than x86-64 Linux, there are no pins, no links of ours and no window. native/native.h has those. */

static inline void pins_open(TCGContext *s) {}

static inline bool window_open(void)
{
    return false;
}
static inline bool window_suits(uint64_t instruction)
{
    return false;
}
static inline void window_set_page(uint64_t page, int allowed) {}
static inline void window_forget_pages(void) {}
static inline void window_forget_misses(void) {}

static inline void links_undo(uint64_t frame_offset) {}
static inline void links_undo_far(uint64_t frame_offset) {}
static inline void links_undo_all_far(void) {}
static inline void links_drop_all(void) {}
