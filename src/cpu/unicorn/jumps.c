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

void *jumps_find(CPUX86State *state)
{
    uint64_t address = state->eip;
    uint8_t *code = helper_lookup_tb_ptr(state);
    TranslationBlock *block = cpu->tb_jmp_cache[tb_jmp_cache_hash_func(uc, address)];
    /* `add_jump_lookup` in blocks.c works out the same slot. */
    size_t slot = (address ^ address >> JUMP_SLOT_BITS) % JUMP_SLOTS;

    if (block && block->tc.ptr == code && may_be_cached(block)) {
        if (jumps[slot].address == NO_ADDRESS)
            filled[filled_count++] = slot;
        jumps[slot] = (struct jump){ address, code };
    }
    return code;
}
