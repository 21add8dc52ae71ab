/* Makes a translation out of blocks, which blocks.rs plans.

   A translation is a chain: it follows conditional jumps within its page, so that the guest's registers stay in the
   host's from one block to the next. Each block still counts itself, so where a chain starts and ends changes
   nothing else.

   The engine's own `translator_loop` is alone in its object file, so the linker takes ours instead. */

#include "ops.h"

/* A few dropped translations are not worth translating all the others again. */
#define MUCH_GARBAGE 20000

/* This is defined here so that engine.c's use of it makes every linker load our `translator_loop` first. */
bool measures_stacks;

const TranslationBlock *translating;
static bool keeps_accesses_in_order;

/* These count from the last time that the buffer was emptied. */
static size_t translations_made, dropped_before;

struct chain {
    const TranslatorOps *x86;
    struct decoder *decoder;
    /* The engine only limits a block's length in order to redo a store into running code, and we for a detour. */
    bool is_partial;
    bool is_stepping;
    /* It has one block, and no guards. */
    bool is_careful;
    int longest_block;
    /* This is the end of the furthest instruction. */
    uint64_t end;
    /* For each instruction, this is how many its block has from there on. */
    uint8_t left[MOST_INSTRUCTIONS];
    struct entry entries[LONG_CHAIN];
    int entry_count;
};

/* Adds the block at the decoder's address. Returns its last step, and in `last` the first op of that. */
static struct step add_block(TCGContext *s, struct chain *chain, bool was_flushed, TCGOp **last)
{
    DisasContextBase *base = &chain->decoder->base;
    TCGOp *before = tcg_last_op(s);
    uint64_t address = base->pc_next;
    int first = base->num_insns;
    struct step step = { 0 };
    TCGOp *reporting[LONGEST_BLOCK];

    /* A store into running code ends its block early, and that must not depend on how the block was entered. */
    if (callbacks.begin_block(address, chain->is_partial, was_flushed)) {
        chain->is_careful = true;
        base->tb->cflags |= MAY_BE_REWRITTEN;
    }
    while (base->is_jmp == DISAS_NEXT && base->num_insns - first < chain->longest_block) {
        step = callbacks.plan_step(base->pc_next);
        if (step.traits & ENDS_BEFORE)
            break;
        chain->is_careful |= step.traits & CHECKPOINT;
        *last = instructions_add(s, chain->x86, chain->decoder, step);
        reporting[base->num_insns - first - 1] = step.reports_stores ? *last : NULL;
        if (step.traits & ENDS_AFTER)
            break;
    }
    stores_report(s, reporting, base->num_insns - first);
    chain->end = MAX(chain->end, base->pc_next);
    for (int i = first; i < base->num_insns; i++)
        chain->left[i] = base->num_insns - i;
    /* A detour's block has been counted. */
    if (!(base->tb->cflags & DETOUR)) {
        TCGOp *body = before ? QTAILQ_NEXT(before, link) : QTAILQ_FIRST(&s->ops);
        struct entry *entry = &chain->entries[chain->entry_count++];

        *entry = entries_add(s, body, address, callbacks.end_block(), chain->is_careful, entry > chain->entries ? entry - 1 : NULL);
    }
    return step;
}

static bool can_go_on(const struct chain *chain, uint64_t next)
{
    const DisasContextBase *base = &chain->decoder->base;

    /* A watcher may ask for more addresses, which only a later translation can heed. */
    if (chain->is_careful || !chain->entries[chain->entry_count - 1].is_plain || base->num_insns >= LONG_CHAIN)
        return false;
    /* The engine knows a translation's code as one range. The block may never run, so fetching it must not fault. */
    return next >= base->pc_first && next <= last_whole_step(base->tb);
}

static void add_blocks(TCGContext *s, struct chain *chain, bool was_flushed)
{
    DisasContextBase *base = &chain->decoder->base;
    uint64_t next;

    for (;; was_flushed = false) {
        TCGOp *last = NULL;
        struct step step = add_block(s, chain, was_flushed, &last);

        next = base->pc_next;
        if (!step.target || chain->is_stepping || !exits_take_branch(s, last, step.target, &next))
            break;
        base->is_jmp = DISAS_NEXT;
        if (!can_go_on(chain, next))
            break;
        instructions_recall_flags(s, chain->decoder, last);
        base->pc_next = next;
    }
    if (base->is_jmp == DISAS_NEXT && chain->is_stepping)
        base->is_jmp = DISAS_TOO_MANY;
    if (base->is_jmp == DISAS_NEXT) {
        store_flags_operation(s, chain->decoder);
        exits_add_jump(s, base->tb, next, NULL);
    } else {
        chain->x86->tb_stop(base, cpu);
    }
}

/* Says whether the engine has emptied its buffer since the last translation. */
static bool notice_flush(TCGContext *s)
{
    static unsigned flushes;

    if (flushes == s->tb_ctx.tb_flush_count)
        return false;
    flushes = s->tb_ctx.tb_flush_count;
    translations_made = 0;
    dropped_before = s->tb_phys_invalidate_count;
    jumps_forget();
    links_drop_all();
    return true;
}

/* The engine reuses no part of its buffer until all of it is full, so code that is rewritten would fill it. */
void blocks_collect_garbage(void)
{
    size_t dropped = uc->tcg_ctx->tb_phys_invalidate_count - dropped_before;

    if (dropped > MUCH_GARBAGE && dropped > translations_made / 4 * 3) {
        tb_flush(cpu);
        dropped_before += dropped;
    }
}

void blocks_keep_accesses_in_order(void)
{
    keeps_accesses_in_order = true;
    tb_flush(cpu);
    jumps_forget();
}

/* The engine calls this to make the translation `tb`, whose first block may have `most` instructions. */
void translator_loop(const TranslatorOps *x86, DisasContextBase *base, CPUState *unused, TranslationBlock *tb, int most)
{
    TCGContext *s = uc->tcg_ctx;
    struct chain chain = {
        .x86 = x86,
        .decoder = (struct decoder *)base,
        .is_partial = tb->cflags & CF_COUNT_MASK,
        .is_stepping = tb->flags & STEPPING_FLAGS,
        .end = tb->pc,
    };

    translating = tb;
    /* With this flag the engine adds barriers: for fences, and on a host with a weaker order for every access. */
    if (keeps_accesses_in_order)
        s->tb_cflags |= CF_PARALLEL;
    chain.is_careful = chain.is_partial || chain.is_stepping;
    chain.longest_block = chain.is_stepping ? 1 : MIN(most, LONGEST_BLOCK);
    *base = (DisasContextBase){ .tb = tb, .pc_first = tb->pc, .pc_next = tb->pc, .max_insns = chain.longest_block };
    x86->init_disas_context(base, cpu);
    exits_begin(s);
    add_blocks(s, &chain, notice_flush(s));
    for (int i = 0; i < chain.entry_count; i++)
        entries_add_way_out(s, chain.entries[i]);
    exits_finish(s, tb);
    if (!chain.is_careful)
        lookups_share(s, chain.left);
    tb->size = chain.end - tb->pc;
    tb->icount = base->num_insns;
    translations_made++;
    translating = NULL;
}
