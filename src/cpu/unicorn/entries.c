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

/* Packs a block as `RunningBlock` in blocks.rs does. */
static uint32_t as_running(uint64_t address, union summary summary)
{
    return (uint16_t)address | summary.instructions << RUNNING_INSTRUCTIONS_SHIFT;
}

/* Counts a block and follows the stack pointer, and returns whether RIP has been moved. */
static uint64_t enter_block_with_stack(uint64_t address, union summary summary)
{
    struct counter *counter = COUNTER;
    uint64_t pointer = env->regs[R_ESP];

    if (unlikely(summary.traits || counter->budget <= 0 || pointer - summary.stack_dip < counter->stack_floor))
        return enter_unusual_block(address, summary);
    counter->stack_travel += llabs((int64_t)(pointer - counter->last_stack_pointer));
    counter->last_stack_pointer = pointer;
    counter->budget -= summary.instructions;
    counter->running = as_running(address, summary);
    return false;
}

/* Stops before a block that found the budget spent. The block has already taken its count, so that is given back. */
static void end_turn(uint64_t address)
{
    COUNTER->budget += COUNTER->running >> RUNNING_INSTRUCTIONS_SHIFT;
    env->eip = address;
    engine_leave(STOP);
}

/* The functions in this second part add ops. */

/* Takes the block's instructions from the budget, and branches if there was none left. */
static void add_count(TCGContext *s, uint64_t address, union summary summary, TCGLabel *spent)
{
    TCGv_i32 running = tcg_const_i32(s, as_running(address, summary));

    tcg_gen_st_i32(s, running, s->cpu_env, COUNTER_OFFSET + offsetof(struct counter, running));
    tcg_gen_subi_i64(s, budget_variable, budget_variable, summary.instructions);
    tcg_gen_brcondi_i64(s, TCG_COND_LE, budget_variable, -(int64_t)summary.instructions, spent);
    tcg_temp_free_i32(s, running);
}

struct entry entries_add(TCGContext *s, TCGOp *body, uint64_t address, union summary summary)
{
    struct entry entry = { address, gen_new_label(s), !summary.traits && !measures_stacks };
    TCGOp *body_end = tcg_last_op(s);

    if (entry.is_plain) {
        add_count(s, address, summary, entry.elsewhere);
    } else {
        TCGv_i64 has_moved = tcg_temp_new_i64(s);
        void *enter = measures_stacks ? enter_block_with_stack : enter_unusual_block;

        add_call(s, has_moved, enter, 0, 2, (uint64_t[]){ address, summary.bits });
        tcg_gen_brcondi_i64(s, TCG_COND_NE, has_moved, 0, entry.elsewhere);
        tcg_temp_free_i64(s, has_moved);
    }
    move_before(s, body, body_end);
    return entry;
}

void entries_add_way_out(TCGContext *s, struct entry entry)
{
    gen_set_label(s, entry.elsewhere);
    if (entry.is_plain)
        add_call(s, NULL, end_turn, TCG_CALL_NO_RETURN, 1, &entry.address);
    else
        tcg_gen_lookup_and_goto_ptr(s);
}
