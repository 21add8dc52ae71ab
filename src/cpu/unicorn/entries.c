/* Adds what runs before each block: its count, or a question to Rust. blocks.c calls it. */

#include "ops.h"

/* The functions in this first part are called by translated code. */

/* Asks Rust what to do about a block, and returns whether RIP has been moved. */
static uint64_t enter_unusual_block(uint64_t address, union summary summary)
{
    enum continuation continuation;

    env->eip = address;
    continuation = callbacks.enter_block(address, summary);
    if (continuation == STOP)
        engine_leave(STOP);
    return continuation == GO_TO_RIP;
}

#ifndef IS_NATIVE
static void end_turn(uint64_t address)
{
    env->eip = address;
    engine_leave(STOP);
}
#endif

/* The functions in this second part add ops. */

/* Says whether the counter must have the running block from its start. An escape can put it there for an access through
   the window, so that leaves the other accesses, whose pages the host may lose, and the calls that may fault. */
static bool tell_accesses(TCGContext *s, TCGOp *body, uint32_t running)
{
    bool must_store = false;

    for (TCGOp *op = body; op; op = QTAILQ_NEXT(op, link)) {
        if (is_guest_access(op)) {
            must_store |= !uses_window(op);
            if (uses_window(op))
                op->args[GUEST_ACCESS_MEMOP] |= (uint64_t)running << ACCESS_RUNNING_SHIFT;
        } else if (op->opc == INDEX_op_call && !is_call_to(op, helper_lookup_tb_ptr)) {
            must_store |= !(*flags_of_call(op) & TCG_CALL_NO_READ_GLOBALS);
        }
    }
    return must_store;
}

static bool may_move_stack(TCGContext *s, TCGOp *body)
{
    const TCGArg pointer = tcgv_i64_arg(s, s->cpu_regs[R_ESP]);

    for (TCGOp *op = body; op; op = QTAILQ_NEXT(op, link)) {
        if (op->opc == INDEX_op_call && !(*flags_of_call(op) & (TCG_CALL_NO_READ_GLOBALS | TCG_CALL_NO_WRITE_GLOBALS)))
            return true;
        for (int i = 0; i < output_count(s, op); i++) {
            if (op->args[i] == pointer)
                return true;
        }
    }
    return false;
}

#define IN_COUNTER(field) (COUNTER_OFFSET + offsetof(struct counter, field))

/* Branches if the block would take the stack below its floor, and otherwise adds up how far RSP has moved, if it has. */
static void add_stack_check(TCGContext *s, const struct entry *entry, bool may_have_moved)
{
    TCGv_i64 pointer = s->cpu_regs[R_ESP];
    TCGv_i64 value = tcg_temp_new_i64(s);
    TCGv_i64 stored = tcg_temp_new_i64(s);

    tcg_gen_subi_i64(s, value, pointer, entry->summary.stack_dip);
    tcg_gen_ld_i64(s, stored, s->cpu_env, IN_COUNTER(stack_floor));
    tcg_gen_brcond_i64(s, TCG_COND_LTU, value, stored, entry->too_deep);
    if (may_have_moved) {
        tcg_gen_ld_i64(s, stored, s->cpu_env, IN_COUNTER(last_stack_pointer));
        tcg_gen_st_i64(s, pointer, s->cpu_env, IN_COUNTER(last_stack_pointer));
        tcg_gen_sub_i64(s, value, pointer, stored);
        tcg_gen_abs_i64(s, value, value);
        tcg_gen_ld_i64(s, stored, s->cpu_env, IN_COUNTER(stack_travel));
        tcg_gen_add_i64(s, stored, stored, value);
        tcg_gen_st_i64(s, stored, s->cpu_env, IN_COUNTER(stack_travel));
    }
    tcg_temp_free_i64(s, stored);
    tcg_temp_free_i64(s, value);
}

/* Branches if the budget is spent, and otherwise takes the block's instructions from it. */
static void add_count(TCGContext *s, TCGOp *body, struct entry *entry, const struct entry *previous)
{
    const uint32_t running = as_running(entry->address, entry->summary.instructions);
    const bool must_store = tell_accesses(s, body, running);

    entry->may_move_stack = measures_stacks && may_move_stack(s, body);
    tcg_gen_brcondi_i64(s, TCG_COND_LE, budget_variable, 0, entry->elsewhere);
    if (measures_stacks) {
        entry->too_deep = gen_new_label(s);
        add_stack_check(s, entry, !previous || previous->may_move_stack);
    }
    tcg_gen_subi_i64(s, budget_variable, budget_variable, entry->summary.instructions);
    if (must_store) {
        TCGv_i32 value = tcg_const_i32(s, running);

        tcg_gen_st_i32(s, value, s->cpu_env, IN_COUNTER(running));
        tcg_temp_free_i32(s, value);
    }
}

static void add_question(TCGContext *s, TCGv_i64 has_moved, const struct entry *entry)
{
    add_call(s, has_moved, enter_unusual_block, 0, 2, (uint64_t[]){ entry->address, entry->summary.bits });
}

struct entry entries_add(TCGContext *s, TCGOp *body, uint64_t address, union summary summary, bool is_careful,
                         const struct entry *previous)
{
    /* A block that goes too deep runs as a detour, which careful code must not. */
    const bool is_plain = !summary.traits && !(measures_stacks && is_careful);
    struct entry entry = { .address = address, .summary = summary, .elsewhere = gen_new_label(s), .is_plain = is_plain };
    TCGOp *body_end = tcg_last_op(s);

    if (is_plain) {
        add_count(s, body, &entry, previous);
    } else {
        TCGv_i64 has_moved = tcg_temp_new_i64(s);

        add_question(s, has_moved, &entry);
        tcg_gen_brcondi_i64(s, TCG_COND_NE, has_moved, 0, entry.elsewhere);
        tcg_temp_free_i64(s, has_moved);
    }
    move_before(s, body, body_end);
    return entry;
}

void entries_add_way_out(TCGContext *s, struct entry entry)
{
    if (entry.too_deep) {
        gen_set_label(s, entry.too_deep);
        add_question(s, NULL, &entry);
        add_detour(s, entry.address, entry.summary.instructions);
    }
    gen_set_label(s, entry.elsewhere);
    if (!entry.is_plain)
        return tcg_gen_lookup_and_goto_ptr(s);
#ifdef IS_NATIVE
    add_escape(s, ESCAPE_END_OF_TURN, entry.address, NULL);
#else
    add_call(s, NULL, end_turn, TCG_CALL_NO_RETURN, 1, &entry.address);
#endif
}
