/* Caches where recent returns, indirect jumps and jumps to other pages led. Translated code looks here by itself.
   The engine's own cache has a quarter of the entries, and takes a call and three dependent loads. */

#include "engine.h"
#include "exec/tb-hash.h"

/* A block that lies in one frame has this for its second. */
#define NO_ADDRESS ((uint64_t)-1)

struct jump jumps[JUMP_SLOTS];
/* This lists the slots in use, so that forgetting costs no more than filling did. */
static uint16_t filled[JUMP_SLOTS];
static size_t filled_count;
/* This has a bit for each frame whose translations the engine may drop by itself, on a store. Jumps there are
   not cached, since we would not hear of it. */
static unsigned long *self_modifying;

/* Translated code works out the same slot. */
static struct jump *slot_for(uint64_t key)
{
    return &jumps[(uint32_t)key * JUMP_MULTIPLIER >> (32 - JUMP_SLOT_BITS)];
}

/* Its address belongs in another slot, so no jump finds it. */
static void empty(struct jump *slot)
{
    *slot = (struct jump){ .address = slot == slot_for(0) };
}

void jumps_open(uint64_t arena_size)
{
    self_modifying = g_new0(unsigned long, BITS_TO_LONGS(arena_size >> TARGET_PAGE_BITS));
    for (size_t i = 0; i < JUMP_SLOTS; i++)
        empty(&jumps[i]);
}

void jumps_forget(void)
{
    while (filled_count > 0)
        empty(&jumps[filled[--filled_count]]);
    cpu_tb_jmp_cache_clear(cpu);
}

void jumps_note_self_modifying(uint64_t frame_offset)
{
    if (!test_and_set_bit(frame_offset >> TARGET_PAGE_BITS, self_modifying)) {
        jumps_forget();
        links_undo(frame_offset);
    }
}

static bool may_change(tb_page_addr_t frame)
{
    return frame != NO_ADDRESS && test_bit(frame >> TARGET_PAGE_BITS, self_modifying);
}

bool jumps_may_be_cached(const TranslationBlock *block)
{
    return !(block->flags & STEPPING_FLAGS) && !may_change(block->page_addr[0]) && !may_change(block->page_addr[1]);
}

static void remember(struct jump *slot, uint64_t key, const TranslationBlock *block)
{
    if (!jumps_may_be_cached(block))
        return;
    if (!slot->code)
        filled[filled_count++] = slot - jumps;
    *slot = (struct jump){ key, block->tc.ptr };
}

void *jumps_find_rip(void)
{
    const uint64_t address = env->eip;
    uint8_t *code;
    TranslationBlock *block;

    code = helper_lookup_tb_ptr(env);
    block = cpu->tb_jmp_cache[tb_jmp_cache_hash_func(uc, address)];
    if (block && block->tc.ptr == code)
        remember(slot_for(address), address, block);
    return code;
}

TranslationBlock *jumps_translation(uint64_t address, uint32_t cflags)
{
    target_ulong cs_base;
    uint32_t flags;
    TranslationBlock *block;

    env->eip = address;
    cflags |= (uint32_t)cpu->cluster_index << CF_CLUSTER_SHIFT;
    cpu_get_tb_cpu_state(env, &address, &cs_base, &flags);
    block = tb_htable_lookup(cpu, address, cs_base, flags, cflags);
    if (!block) {
        /* If the buffer is full, the engine empties it and goes to its main loop, which must then make a detour too. */
        if (cflags & DETOUR)
            cpu->cflags_next_tb = cflags;
        block = tb_gen_code(cpu, address, cs_base, flags, cflags);
        cpu->cflags_next_tb = -1;
    }
    return block;
}

void *jumps_find_detour(uint64_t key)
{
    /* A guest that jumps to a key, as if it were an address, looks in another slot. */
    struct jump *slot = slot_for(key ^ 1);
    const uint64_t address = extract64(key, 0, DETOUR_LENGTH_SHIFT);
    const int instructions = key >> DETOUR_LENGTH_SHIFT;
    const TranslationBlock *block;

    COUNTER->running = as_running(address, instructions);
    if (slot->address == key && slot->code)
        return slot->code;
    block = jumps_translation(address, DETOUR | instructions);
    remember(slot, key, block);
    return block->tc.ptr;
}
