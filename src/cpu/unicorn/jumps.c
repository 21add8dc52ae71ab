/* Caches where recent returns, indirect jumps and jumps to other pages led. Translated code looks here by itself.
   The engine's own cache has a quarter of the entries, and takes a call and three dependent loads. */

#include "engine.h"
#include "exec/tb-hash.h"

void *helper_lookup_tb_ptr(CPUX86State *env);

/* An empty slot has this address, and a block that lies in one frame has it for its second. */
#define NO_ADDRESS ((uint64_t)-1)

struct jump jumps[JUMP_SLOTS];
/* This lists the slots in use, so that forgetting costs no more than filling did. */
static uint16_t filled[JUMP_SLOTS];
static size_t filled_count;
/* This has a bit for each frame whose translations the engine may drop by itself, on a store. Jumps there are
   not cached, since we would not hear of it. */
static unsigned long *self_modifying;

/* Should the guest jump to NO_ADDRESS itself, the epilogue leads to the engine's main loop, which deals with it. */
static struct jump empty_slot(void)
{
    return (struct jump){ NO_ADDRESS, uc->tcg_ctx->code_gen_epilogue };
}

void jumps_open(uint64_t arena_size)
{
    self_modifying = g_new0(unsigned long, BITS_TO_LONGS(arena_size >> TARGET_PAGE_BITS));
    for (size_t i = 0; i < JUMP_SLOTS; i++)
        jumps[i] = empty_slot();
}

void jumps_forget(void)
{
    while (filled_count > 0)
        jumps[filled[--filled_count]] = empty_slot();
    cpu_tb_jmp_cache_clear(cpu);
}

void jumps_note_self_modifying(uint64_t frame_offset)
{
    if (!test_and_set_bit(frame_offset >> TARGET_PAGE_BITS, self_modifying))
        jumps_forget();
}

static bool may_change(tb_page_addr_t frame)
{
    return frame != NO_ADDRESS && test_bit(frame >> TARGET_PAGE_BITS, self_modifying);
}

static bool may_be_cached(const TranslationBlock *block)
{
    return !(block->flags & STEPPING_FLAGS) && !may_change(block->page_addr[0]) && !may_change(block->page_addr[1]);
}

/* `add_jump_lookup` in exits.c works out the same slot. */
static struct jump *slot_for(uint64_t key)
{
    return &jumps[(key ^ key >> JUMP_SLOT_BITS) % JUMP_SLOTS];
}

static void remember(struct jump *slot, uint64_t key, const TranslationBlock *block)
{
    if (!may_be_cached(block))
        return;
    if (slot->address == NO_ADDRESS)
        filled[filled_count++] = slot - jumps;
    *slot = (struct jump){ key, block->tc.ptr };
}

void *jumps_find(uint64_t address)
{
    uint8_t *code;
    TranslationBlock *block;

    env->eip = address;
    code = helper_lookup_tb_ptr(env);
    block = cpu->tb_jmp_cache[tb_jmp_cache_hash_func(uc, address)];
    if (block && block->tc.ptr == code)
        remember(slot_for(address), address, block);
    return code;
}

void *jumps_find_detour(uint64_t key)
{
    /* A guest that jumps to a key, as if it were an address, looks in another slot. */
    struct jump *slot = slot_for(key ^ 1);
    uint32_t cflags = DETOUR | key >> DETOUR_LENGTH_SHIFT | (uint32_t)cpu->cluster_index << CF_CLUSTER_SHIFT;
    target_ulong address, cs_base;
    uint32_t flags;
    TranslationBlock *block;

    if (slot->address == key)
        return slot->code;
    env->eip = extract64(key, 0, DETOUR_LENGTH_SHIFT);
    cpu_get_tb_cpu_state(env, &address, &cs_base, &flags);
    block = tb_htable_lookup(cpu, address, cs_base, flags, cflags);
    if (!block) {
        /* If the buffer is full, the engine empties it and goes to its main loop, which must then make the detour. */
        cpu->cflags_next_tb = cflags;
        block = tb_gen_code(cpu, address, cs_base, flags, cflags);
        cpu->cflags_next_tb = -1;
    }
    remember(slot, key, block);
    return block->tc.ptr;
}
