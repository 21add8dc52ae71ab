/* Where recent returns and indirect jumps led. The engine's own cache has a quarter of the entries, and
   reaches the answer through three dependent loads. */

#include "engine.h"
#include "exec/tb-hash.h"

void *helper_lookup_tb_ptr(CPUX86State *env);

#define JUMP_SLOTS (1 << 14)
static struct jump {
    uint64_t address;
    uint32_t code_offset;
    uint32_t epoch;
} jumps[JUMP_SLOTS];
static uint32_t jump_epoch = 1;
static uint8_t *code_buffer;
/* A bit for each frame whose translations the engine may drop by itself, on a store. Jumps there are not
   cached, since we would not hear of it. */
static unsigned long *self_modifying;

void jumps_open(uint64_t arena_size)
{
    code_buffer = uc->tcg_ctx->code_gen_buffer;
    self_modifying = g_new0(unsigned long, BITS_TO_LONGS(arena_size >> TARGET_PAGE_BITS));
}

void jumps_forget(void)
{
    if (++jump_epoch == 0) {
        memset(jumps, 0, sizeof jumps);
        jump_epoch = 1;
    }
}

void jumps_note_self_modifying(uint64_t frame_offset)
{
    if (!test_and_set_bit(frame_offset >> TARGET_PAGE_BITS, self_modifying))
        jumps_forget();
}

static bool may_change(tb_page_addr_t frame)
{
    return frame != -1 && test_bit(frame >> TARGET_PAGE_BITS, self_modifying);
}

static __attribute__((noinline)) void *find_slowly(struct jump *slot)
{
    uint8_t *code = helper_lookup_tb_ptr(env);
    TranslationBlock *block = cpu->tb_jmp_cache[tb_jmp_cache_hash_func(uc, env->eip)];

    if (block && block->tc.ptr == code && !(block->flags & (HF_TF_MASK | HF_RF_MASK | HF_INHIBIT_IRQ_MASK)) &&
        !may_change(block->page_addr[0]) && !may_change(block->page_addr[1]))
        *slot = (struct jump){ env->eip, code - code_buffer, jump_epoch };
    return code;
}

void *jumps_find(CPUX86State *state)
{
    uint64_t address = state->eip;
    struct jump *slot = &jumps[(address ^ address >> 14) % JUMP_SLOTS];

    if (likely(slot->address == address && slot->epoch == jump_epoch))
        return code_buffer + slot->code_offset;
    return find_slowly(slot);
}
