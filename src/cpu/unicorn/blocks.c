/* Makes a block out of instructions. The engine translates each one, unless blocks.rs has an operation for it.

   The engine's own `translator_loop` is alone in its object file, so the linker takes ours instead. */

#include "engine.h"
#include "exec/cpu_ldst.h"
#include "tcg/tcg-op.h"
#include "exec/translator.h"

void *helper_lookup_tb_ptr(CPUX86State *env);
void helper_pcmpeqb_xmm(CPUX86State *env, ZMMReg *target, ZMMReg *source);
uint32_t helper_pmovmskb_xmm(CPUX86State *env, ZMMReg *source);
uint64_t helper_cc_compute_all(uint64_t result, uint64_t source, uint64_t second_source, int operation);

/* The engine would also end a block when its translation grows large, which depends on the host. Where blocks
   end decides where threads take turns, so ours never get that far. */
#define LONGEST_BLOCK 64

/* The start of the x86 decoder's private state, as far as its knowledge of the lazily computed flags. */
struct decoder {
    DisasContextBase base;
    int prefixes[4];
    target_ulong addresses[3];
    int modes[9];
    CCOp flags_operation, unused;
    bool is_operation_unstored;
};

/* Defined here, so that engine.c's use of it makes every linker load this file before it reaches the engine's. */
bool measures_stacks;

/* What translated code calls. */

/* Returns whether RIP has been moved. */
static uint64_t enter_unusual_block(uint64_t address, union summary summary)
{
    enum verdict verdict;

    env->eip = address;
    verdict = callbacks.enter_block(address, summary);
    if (verdict == STOP)
        engine_leave(STOP);
    return verdict == GO_TO_RIP;
}

/* `Running` in blocks.rs. */
static uint32_t as_running(uint64_t address, union summary summary)
{
    return (uint16_t)address | summary.instructions << 16;
}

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

/* The block has charged itself before looking. */
static void end_turn(uint64_t address)
{
    COUNTER->budget += COUNTER->running >> 16;
    env->eip = address;
    engine_leave(STOP);
}

/* The heart of libc's string functions. The engine's go byte by byte, and stall on the stores before them. */
#define HIGH_BITS 0x8080808080808080
static void compare_bytes(CPUX86State *unused, volatile uint64_t *target, volatile uint64_t *source)
{
    for (int half = 0; half < 2; half++) {
        uint64_t difference = target[half] ^ source[half];
        uint64_t zeros = ~(((difference & ~HIGH_BITS) + ~HIGH_BITS) | difference) & HIGH_BITS;

        target[half] = (zeros >> 7) * 0xff;
    }
}

static uint32_t gather_signs(CPUX86State *unused, volatile uint64_t *source)
{
    const uint64_t gather = 0x0002040810204081;

    return (source[0] & HIGH_BITS) * gather >> 56 | (source[1] & HIGH_BITS) * gather >> 56 << 8;
}

/* What goes into a block, in the engine's intermediate form. */

/* The function takes `count` 64-bit constants. */
static void add_call(TCGContext *s, TCGv_i64 result, void *function, unsigned flags, int count, const uint64_t *values)
{
    TCGv_i64 arguments[2];
    TCGOp *op;
    int next = 0;

    for (int i = 0; i < count; i++)
        arguments[i] = tcg_const_i64(s, values[i]);
    op = tcg_emit_op(s, INDEX_op_call);
    TCGOP_CALLO(op) = result != NULL;
    TCGOP_CALLI(op) = count;
    if (result)
        op->args[next++] = tcgv_i64_arg(s, result);
    for (int i = 0; i < count; i++) {
        op->args[next++] = tcgv_i64_arg(s, arguments[i]);
        tcg_temp_free_i64(s, arguments[i]);
    }
    op->args[next++] = (TCGArg)function;
    op->args[next] = flags;
}

/* Ops can only be added at the end. This moves those that came after `old_end` to where they belong. */
static void move_before(TCGContext *s, TCGOp *place, TCGOp *old_end)
{
    for (TCGOp *op; (op = QTAILQ_NEXT(old_end, link));) {
        QTAILQ_REMOVE(&s->ops, op, link);
        QTAILQ_INSERT_BEFORE(place, op, link);
    }
}

/* Takes the block's instructions from the budget, and branches if there was none left. */
static void add_count(TCGContext *s, uint64_t address, union summary summary, TCGLabel *spent)
{
    TCGv_i64 budget = tcg_temp_new_i64(s);
    TCGv_i32 running = tcg_const_i32(s, as_running(address, summary));

    tcg_gen_st_i32(s, running, s->cpu_env, COUNTER_OFFSET + offsetof(struct counter, running));
    tcg_gen_ld_i64(s, budget, s->cpu_env, COUNTER_OFFSET);
    tcg_gen_subi_i64(s, budget, budget, summary.instructions);
    tcg_gen_st_i64(s, budget, s->cpu_env, COUNTER_OFFSET);
    tcg_gen_brcondi_i64(s, TCG_COND_LE, budget, -(int64_t)summary.instructions, spent);
    tcg_temp_free_i32(s, running);
    tcg_temp_free_i64(s, budget);
}

/* Adds what runs before the block's first instruction, and the way out if the block is not to run. */
static void add_entry(TCGContext *s, uint64_t address, union summary summary)
{
    TCGOp *body = QTAILQ_FIRST(&s->ops), *body_end = tcg_last_op(s);
    TCGLabel *elsewhere = gen_new_label(s);
    bool is_plain = !summary.traits && !measures_stacks;

    if (is_plain) {
        add_count(s, address, summary, elsewhere);
    } else {
        TCGv_i64 has_moved = tcg_temp_new_i64(s);

        add_call(s, has_moved, measures_stacks ? enter_block_with_stack : enter_unusual_block, 0, 2,
                 (uint64_t[]){ address, summary.bits });
        tcg_gen_brcondi_i64(s, TCG_COND_NE, has_moved, 0, elsewhere);
        tcg_temp_free_i64(s, has_moved);
    }
    move_before(s, body, body_end);
    gen_set_label(s, elsewhere);
    if (is_plain)
        add_call(s, NULL, end_turn, TCG_CALL_NO_RETURN, 1, &address);
    else
        tcg_gen_lookup_and_goto_ptr(s);
}

static void store_flags_operation(TCGContext *s, struct decoder *decoder)
{
    if (decoder->is_operation_unstored)
        tcg_gen_movi_i32(s, s->cpu_cc_op, decoder->flags_operation);
    decoder->is_operation_unstored = false;
}

static void add_operation(TCGContext *s, struct decoder *decoder, struct step step)
{
    bool changes_state = step.traits & (WRITES_FLAGS | WRITES_REGISTERS);

    store_flags_operation(s, decoder);
    add_call(s, NULL, step.entry, changes_state ? 0 : TCG_CALL_NO_WRITE_GLOBALS, 1, (uint64_t[]){ (uintptr_t)step.operation });
    if (step.traits & WRITES_FLAGS)
        decoder->flags_operation = CC_OP_EFLAGS;
}

/* The engine's own way to end a block early goes through its main loop every time. */
static void add_fall_through(TCGContext *s, struct decoder *decoder)
{
    uint64_t next = decoder->base.pc_next;
    bool can_link = ((next ^ decoder->base.pc_first) & TARGET_PAGE_MASK) == 0;
    TCGv_i64 rip;

    store_flags_operation(s, decoder);
    if (can_link)
        tcg_gen_goto_tb(s, 0);
    rip = tcg_const_i64(s, next);
    tcg_gen_st_i64(s, rip, s->cpu_env, offsetof(CPUX86State, eip));
    tcg_temp_free_i64(s, rip);
    if (can_link)
        tcg_gen_exit_tb(s, decoder->base.tb, 0);
    else
        tcg_gen_lookup_and_goto_ptr(s);
}

/* The call's flags follow it. */
static TCGArg *callee(TCGOp *call)
{
    return &call->args[TCGOP_CALLO(call) + TCGOP_CALLI(call)];
}

/* Mends the engine's translation of the instruction that begins at `start`. */
static void mend(TCGContext *s, TCGOp *start, unsigned traits)
{
    bool has_accessed_memory = false;

    for (TCGOp *op = QTAILQ_NEXT(start, link), *next; op; op = next) {
        next = QTAILQ_NEXT(op, link);
        if (op->opc == INDEX_op_mb) {
            /* Guest threads share one host thread, so they need no barriers. */
            tcg_op_remove(s, op);
        } else if (op->opc >= INDEX_op_qemu_ld_i32 && op->opc <= INDEX_op_qemu_st_i64) {
            if (traits & ALIGNED && !has_accessed_memory)
                op->args[2] = make_memop_idx(get_memop(op->args[2]) | MO_ALIGN_16, get_mmuidx(op->args[2]));
            has_accessed_memory = true;
        } else if (op->opc == INDEX_op_call && traits & ONLY_VECTORS) {
            /* Or every general register would be stored before the call, and loaded again after it. */
            callee(op)[1] |= TCG_CALL_NO_RWG;
            if (*callee(op) == (TCGArg)helper_pcmpeqb_xmm)
                *callee(op) = (TCGArg)compare_bytes;
            else if (*callee(op) == (TCGArg)helper_pmovmskb_xmm)
                *callee(op) = (TCGArg)gather_signs;
        } else if (op->opc == INDEX_op_call && *callee(op) == (TCGArg)helper_cc_compute_all && !has_accessed_memory) {
            /* `setcc` works the flags out and then stores. A fault in the store must find them worked out, or
               it would work them out again from what is no longer there. */
            tcg_set_insn_start_param(start, 1, CC_OP_EFLAGS);
        }
    }
}

/* Goes straight to `target` if its slot in the jump cache has it. */
static void add_jump_lookup(TCGContext *s, TCGv_i64 target)
{
    TCGv_i64 found = tcg_temp_new_i64(s);
    TCGv_ptr slot = tcg_temp_new_ptr(s), code = tcg_temp_local_new_ptr(s);
    TCGLabel *missing = gen_new_label(s);

    tcg_gen_shri_i64(s, found, target, 14);
    tcg_gen_xor_i64(s, found, found, target);
    tcg_gen_andi_i64(s, found, found, JUMP_SLOTS - 1);
    tcg_gen_muli_i64(s, found, found, sizeof(struct jump));
    tcg_gen_addi_i64(s, found, found, (uintptr_t)jumps);
    tcg_gen_trunc_i64_ptr(s, slot, found);
    tcg_gen_ld_ptr(s, code, slot, offsetof(struct jump, code));
    tcg_gen_ld_i64(s, found, slot, offsetof(struct jump, address));
    tcg_gen_brcond_i64(s, TCG_COND_NE, found, target, missing);
    tcg_gen_op1i(s, INDEX_op_goto_ptr, tcgv_ptr_arg(s, code));
    gen_set_label(s, missing);
    tcg_temp_free_ptr(s, code);
    tcg_temp_free_ptr(s, slot);
    tcg_temp_free_i64(s, found);
}

static void use_our_jump_cache(TCGContext *s)
{
    TCGv_i64 target = tcg_temp_new_i64(s);
    TCGOp *op, *last_store = NULL;

    QTAILQ_FOREACH(op, &s->ops, link) {
        TCGOp *end = tcg_last_op(s);

        if (op->opc == INDEX_op_st_i64 && op->args[1] == tcgv_ptr_arg(s, s->cpu_env) &&
            op->args[2] == offsetof(CPUX86State, eip))
            last_store = op;
        else if (op->opc == INDEX_op_set_label)
            last_store = NULL;
        if (op->opc != INDEX_op_call || *callee(op) != (TCGArg)helper_lookup_tb_ptr)
            continue;
        if (last_store) {
            /* From where RIP was set, so that the slot of a constant target is a constant. */
            tcg_gen_mov_i64(s, target, temp_tcgv_i64(s, arg_temp(last_store->args[0])));
            move_before(s, last_store, end);
        } else {
            tcg_gen_ld_i64(s, target, s->cpu_env, offsetof(CPUX86State, eip));
        }
        add_jump_lookup(s, target);
        move_before(s, op, end);
        *callee(op) = (TCGArg)jumps_find;
    }
}

void translator_loop(const TranslatorOps *x86, DisasContextBase *block, CPUState *unused, TranslationBlock *tb, int most)
{
    static unsigned buffer_flushes;
    TCGContext *s = uc->tcg_ctx;
    struct decoder *decoder = (struct decoder *)block;
    bool was_flushed = buffer_flushes != s->tb_ctx.tb_flush_count;
    /* In these states the engine has work of its own to do after one instruction. */
    bool is_stepping = tb->flags & (HF_TF_MASK | HF_RF_MASK | HF_INHIBIT_IRQ_MASK);

    buffer_flushes = s->tb_ctx.tb_flush_count;
    if (was_flushed)
        jumps_forget();
    most = is_stepping ? 1 : MIN(most, LONGEST_BLOCK);
    *block = (DisasContextBase){ .tb = tb, .pc_first = tb->pc, .pc_next = tb->pc, .max_insns = most };
    x86->init_disas_context(block, cpu);
    callbacks.begin_block(tb->pc, tb->cflags & CF_COUNT_MASK, was_flushed);

    while (block->is_jmp == DISAS_NEXT && block->num_insns < most) {
        struct step step = callbacks.plan_step(block->pc_next);
        TCGOp *start;

        if (step.traits & ENDS_BEFORE)
            break;
        block->num_insns++;
        x86->insn_start(block, cpu);
        start = tcg_last_op(s);
        if (start->args[1] != decoder->flags_operation)
            abort(); /* `struct decoder` is not this engine's. */
        if (step.operation)
            add_operation(s, decoder, step);
        if (step.traits & ENGINE_RUNS_IT) {
            x86->translate_insn(block, cpu);
            mend(s, start, step.traits);
        } else {
            block->pc_next += step.length;
            /* It faults if the instruction reaches into a page that cannot be executed. */
            cpu_ldub_code(env, block->pc_next - 1);
        }
        if (step.traits & ENDS_AFTER)
            break;
    }
    if (block->is_jmp == DISAS_NEXT && is_stepping)
        block->is_jmp = DISAS_TOO_MANY;
    if (block->is_jmp == DISAS_NEXT)
        add_fall_through(s, decoder);
    else
        x86->tb_stop(block, cpu);
    add_entry(s, tb->pc, callbacks.end_block());
    use_our_jump_cache(s);
    tb->size = block->pc_next - tb->pc;
    tb->icount = block->num_insns;
}
