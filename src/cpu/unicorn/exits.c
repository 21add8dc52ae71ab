/* Adds the ways out of a translation. blocks.c calls it. */

#include "ops.h"

/* The engine can link this many of a translation's exits straight to their targets. */
#define LINKS (TB_EXIT_IDXMAX + 1)

/* A conditional jump of the guest's branches to one of these when it leaves the translation. */
static struct side_exit {
    TCGLabel *label;
    uint64_t target;
} side_exits[LONG_CHAIN];
static int side_exit_count;
static int links_used;

void exits_begin(TCGContext *s)
{
    side_exit_count = 0;
    links_used = 0;
    /* The engine would forget its registers' values at every branch. This way it only stores them, and goes on. */
    s->tcg_op_defs[INDEX_op_brcond_i32].flags = TCG_OPF_SIDE_EFFECTS;
    s->tcg_op_defs[INDEX_op_brcond_i64].flags = TCG_OPF_SIDE_EFFECTS | TCG_OPF_64BIT;
}

static TCGLabel *side_exit_to(TCGContext *s, uint64_t target)
{
#ifndef IS_NATIVE
    /* A loop that a chain goes round several times leaves to the same place each time, and links are scarce. */
    for (int i = 0; i < side_exit_count; i++) {
        if (side_exits[i].target == target)
            return side_exits[i].label;
    }
#endif
    side_exits[side_exit_count] = (struct side_exit){ gen_new_label(s), target };
    return side_exits[side_exit_count++].label;
}

/* Turns a conditional jump into a side exit, after which ops can be added for the address in `next`. That becomes
   the jump's target if it leads back, since loops mostly go round again. The engine makes no branch for a condition
   that it knows, and then this changes nothing and returns false. */
bool exits_take_branch(TCGContext *s, TCGOp *jump, uint64_t target, uint64_t *next)
{
    TCGOp *branch = jump;
    uint64_t elsewhere = target;
    TCGLabel *label;

    while (branch && !is_branch(branch))
        branch = QTAILQ_NEXT(branch, link);
    if (!branch)
        return false;
    remove_after(s, branch);
    if (target < *next) {
        branch->args[BRANCH_CONDITION] = tcg_invert_cond(branch->args[BRANCH_CONDITION]);
        elsewhere = *next;
        *next = target;
    }
    label = side_exit_to(s, elsewhere);
    label->refs++;
    branch->args[BRANCH_LABEL] = label_arg(label);
    return true;
}

/* Adds a jump through the cache of jump targets. */
static void add_jump_lookup(TCGContext *s, TCGv_i64 target)
{
#ifdef IS_NATIVE
    tcg_gen_op1i(s, INDEX_op_goto_ptr, tcgv_i64_arg(s, target));
#else
    TCGv_i64 slot = tcg_temp_new_i64(s);
    TCGv_i64 found = tcg_temp_new_i64(s);
    TCGLabel *missing = gen_new_label(s);

    tcg_gen_st_i64(s, target, s->cpu_env, offsetof(CPUX86State, eip));
    tcg_gen_muli_i64(s, slot, target, JUMP_MULTIPLIER);
    tcg_gen_extract_i64(s, slot, slot, 32 - JUMP_SLOT_BITS, JUMP_SLOT_BITS);
    tcg_gen_muli_i64(s, slot, slot, sizeof(struct jump));
    tcg_gen_addi_i64(s, slot, slot, (uintptr_t)jumps);
    tcg_gen_ld_i64(s, found, as_pointer(slot), offsetof(struct jump, address));
    tcg_gen_brcond_i64(s, TCG_COND_NE, found, target, missing);
    tcg_gen_ld_i64(s, found, as_pointer(slot), offsetof(struct jump, code));
    tcg_gen_op1i(s, INDEX_op_goto_ptr, tcgv_i64_arg(s, found));
    gen_set_label(s, missing);
    add_jump_through(s, jumps_find_rip, 0);
    tcg_temp_free_i64(s, found);
    tcg_temp_free_i64(s, slot);
#endif
}

/* The engine never links to an instruction that reaches into the next page. */
static bool is_near(const TranslationBlock *tb, uint64_t target)
{
    return target >= (tb->pc & TARGET_PAGE_MASK) && target <= last_whole_step(tb);
}

/* Adds a jump that we will link ourselves, and says whether it could. Only the engine hears of stores into code. */
static bool add_own_link(TCGContext *s, const TranslationBlock *tb, uint64_t target, TCGLabel *label)
{
#ifdef IS_NATIVE
    if (!(tb->cflags & MAY_BE_REWRITTEN) && !(tb->flags & STEPPING_FLAGS) && (is_near(tb, target) || (tb->flags & IN_WINDOW))) {
        add_escape(s, is_near(tb, target) ? ESCAPE_NEAR_JUMP : ESCAPE_FAR_JUMP, target, label);
        return true;
    }
#endif
    return false;
}

/* Adds a jump to an address that is known now. The engine's own way to end a block that has no jump goes through
   its main loop every time. */
void exits_add_jump(TCGContext *s, const TranslationBlock *tb, uint64_t target, TCGLabel *label)
{
    TCGv_i64 rip;

    if (add_own_link(s, tb, target, label))
        return;
    if (is_near(tb, target) && links_used < LINKS) {
        tcg_gen_goto_tb(s, links_used);
        rip = tcg_const_i64(s, target);
        tcg_gen_st_i64(s, rip, s->cpu_env, offsetof(CPUX86State, eip));
        tcg_gen_exit_tb(s, (TranslationBlock *)tb, links_used++);
    } else {
        rip = tcg_const_i64(s, target);
        add_jump_lookup(s, rip);
    }
    tcg_temp_free_i64(s, rip);
}

static bool is_store_to_rip(TCGContext *s, const TCGOp *op)
{
    return op->opc == INDEX_op_st_i64 && op->args[HOST_ACCESS_BASE] == tcgv_ptr_arg(s, s->cpu_env) &&
           op->args[HOST_ACCESS_OFFSET] == offsetof(CPUX86State, eip);
}

/* Says whether a store of RIP has a constant, as that of a direct jump or call to another page does. */
static bool stores_constant(TCGOp *store, uint64_t *value)
{
    const TCGOp *before = QTAILQ_PREV(store, link);

    *value = before->args[1];
    return before->opc == INDEX_op_movi_i64 && before->args[0] == store->args[HOST_ACCESS_VALUE];
}

/* Puts a link, or a look into our jump cache, before each call with which the engine would look into its own. The engine
   then drops that call, which nothing reaches. */
static void use_our_jump_cache(TCGContext *s, const TranslationBlock *tb)
{
    TCGv_i64 target = tcg_temp_new_i64(s);
    TCGOp *last_store = NULL;
    TCGOp *op;

    QTAILQ_FOREACH(op, &s->ops, link) {
        TCGOp *end = tcg_last_op(s);
        uint64_t constant;

        if (is_store_to_rip(s, op))
            last_store = op;
        else if (op->opc == INDEX_op_set_label)
            last_store = NULL;
        if (!is_call_to(op, helper_lookup_tb_ptr))
            continue;
        if (!last_store) {
            tcg_gen_ld_i64(s, target, s->cpu_env, offsetof(CPUX86State, eip));
            add_jump_lookup(s, target);
        } else if (!stores_constant(last_store, &constant) || !add_own_link(s, tb, constant, NULL)) {
            /* Take the target from where RIP was set, since its temporary may be used again. */
            tcg_gen_mov_i64(s, target, operand(s, last_store, HOST_ACCESS_VALUE));
            move_before(s, last_store, end);
            add_jump_lookup(s, target);
        }
        move_before(s, op, end);
        if (last_store)
            tcg_op_remove(s, last_store);
        last_store = NULL;
    }
}

static void count_links(TCGContext *s)
{
    TCGOp *op;

    QTAILQ_FOREACH(op, &s->ops, link) {
        if (op->opc == INDEX_op_goto_tb)
            links_used = MAX(links_used, op->args[0] + 1);
    }
}

void exits_finish(TCGContext *s, const TranslationBlock *tb)
{
    use_our_jump_cache(s, tb);
    count_links(s);
    for (int i = 0; i < side_exit_count; i++) {
        gen_set_label(s, side_exits[i].label);
        exits_add_jump(s, tb, side_exits[i].target, side_exits[i].label);
    }
}
