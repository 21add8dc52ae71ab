/* Points jumps straight at their targets' translations, and back at their escapes when those may be wrong.

   A *near* link stays within its page, so it holds for every process. A *far* one holds only for the process that has
   the window, whose translations no other runs. The engine's own links are all near, and two to a translation. */

#include "../engine.h"

#define BUCKETS (1 << 12)
/* An escape starts with a call of this length. */
#define CALL_BYTES 5

/* Links are kept by the frames of their targets. Those that only share a bucket are undone too, and made again. */
static struct bucket {
    struct escape **links;
    uint32_t count, room;
} near[BUCKETS], far[BUCKETS];
static bool has_far_links;

static size_t bucket_of(uint64_t frame_offset)
{
    return (frame_offset >> TARGET_PAGE_BITS) % BUCKETS;
}

static void aim(struct escape *jump, const void *code)
{
    uint8_t *end = (uint8_t *)jump - jump->distance;

    stl_he_p(end - sizeof(int32_t), (const uint8_t *)code - end);
}

static bool add(struct bucket *bucket, struct escape *jump)
{
    if (bucket->count == bucket->room) {
        const uint32_t room = 2 * bucket->room + 16;
        struct escape **links = realloc(bucket->links, room * sizeof *links);

        if (!links)
            return false;
        *bucket = (struct bucket){ links, bucket->count, room };
    }
    bucket->links[bucket->count++] = jump;
    return true;
}

void links_make(struct escape *jump, const TranslationBlock *target)
{
    const bool is_far = jump->kind == ESCAPE_FAR_JUMP;

    if (!jumps_may_be_cached(target) || (is_far && (target->cflags & MAY_BE_REWRITTEN)))
        return;
    /* An instruction may lie in two frames. */
    for (int i = 0; i < ARRAY_SIZE(target->page_addr) && target->page_addr[i] != (tb_page_addr_t)-1; i++) {
        if (!add((is_far ? far : near) + bucket_of(target->page_addr[i]), jump))
            return;
    }
    has_far_links |= is_far;
    aim(jump, target->tc.ptr);
}

static void undo(struct bucket *bucket)
{
    while (bucket->count > 0) {
        struct escape *jump = bucket->links[--bucket->count];

        aim(jump, (uint8_t *)jump - CALL_BYTES);
    }
}

void links_undo_far(uint64_t frame_offset)
{
    undo(&far[bucket_of(frame_offset)]);
}

void links_undo(uint64_t frame_offset)
{
    undo(&near[bucket_of(frame_offset)]);
    links_undo_far(frame_offset);
}

void links_undo_all_far(void)
{
    for (size_t i = 0; i < BUCKETS && has_far_links; i++)
        undo(&far[i]);
    has_far_links = false;
}

void links_drop_all(void)
{
    for (size_t i = 0; i < BUCKETS; i++)
        near[i].count = far[i].count = 0;
}
