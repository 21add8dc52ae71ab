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

/* This mirrors the start of the x86 decoder's private state, as far as its knowledge of the lazily computed flags.
   No header declares the original, so `add_instruction` checks the layout as it runs. */
struct decoder {
    DisasContextBase base;
    int prefixes[4];
    target_ulong addresses[3];
    int modes[9];
    CCOp flags_operation, unused;
    bool is_operation_unstored;
};

/* This is defined here so that engine.c's use of it makes every linker load our `translator_loop` first. */
bool measures_stacks;

/* These are the positions of arguments in the ops that we look at. */
enum { INSN_START_FLAGS_OPERATION = 1 };
enum { GUEST_ACCESS_MEMOP = 2 };
enum { HOST_STORE_VALUE, HOST_STORE_BASE, HOST_STORE_OFFSET };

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

/* Stops before an instruction, if Rust has a trap there. */
static void checkpoint(uint64_t address)
{
    if (callbacks.checkpoint(address)) {
        env->eip = address;
        engine_leave(STOP);
    }
}

/* `pcmpeqb` and `pmovmskb` are the heart of libc's string functions. The engine's helpers for them go byte by byte,
   and stall on the stores before them, so the next two functions take their place. */
#define HIGH_BITS 0x8080808080808080

static void compare_bytes(CPUX86State *unused, volatile uint64_t *target, volatile uint64_t *source)
{
    for (int half = 0; half < 2; half++) {
        uint64_t difference = target[half] ^ source[half];
        /* The sum carries into the high bit of each byte whose other bits are not all zero. */
        uint64_t zeros = ~(((difference & ~HIGH_BITS) + ~HIGH_BITS) | difference) & HIGH_BITS;

        target[half] = (zeros >> 7) * 0xff;
    }
}

static uint32_t gather_signs(CPUX86State *unused, volatile uint64_t *source)
{
    /* Multiplying by this moves the high bits of all eight bytes into the top byte. */
    const uint64_t gather = 0x0002040810204081;
    uint32_t low = (source[0] & HIGH_BITS) * gather >> 56;
    uint32_t high = (source[1] & HIGH_BITS) * gather >> 56;

    return low | high << 8;
}

/* The functions in this second part build a block, as ops in the engine's intermediate form. */

/* Adds a call to a function that takes `count` 64-bit constants, two at most. `result` may be NULL. */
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
    TCGOp *body = QTAILQ_FIRST(&s->ops);
    TCGOp *body_end = tcg_last_op(s);
    TCGLabel *elsewhere = gen_new_label(s);
    bool is_plain = !summary.traits && !measures_stacks;

    if (is_plain) {
        add_count(s, address, summary, elsewhere);
    } else {
        TCGv_i64 has_moved = tcg_temp_new_i64(s);
        void *enter = measures_stacks ? enter_block_with_stack : enter_unusual_block;

        add_call(s, has_moved, enter, 0, 2, (uint64_t[]){ address, summary.bits });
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

/* The decoder puts off storing which operation last set the flags, and code outside the block needs to know. */
static void store_flags_operation(TCGContext *s, struct decoder *decoder)
{
    if (decoder->is_operation_unstored)
        tcg_gen_movi_i32(s, s->cpu_cc_op, decoder->flags_operation);
    decoder->is_operation_unstored = false;
}

/* Adds the call to one of the interpreter's operations. */
static void add_operation(TCGContext *s, struct decoder *decoder, struct step step)
{
    bool changes_state = step.traits & (WRITES_FLAGS | WRITES_REGISTERS);
    unsigned call_flags = changes_state ? 0 : TCG_CALL_NO_WRITE_GLOBALS;

    store_flags_operation(s, decoder);
    add_call(s, NULL, step.entry, call_flags, 1, (uint64_t[]){ (uintptr_t)step.operation });
    if (step.traits & WRITES_FLAGS)
        decoder->flags_operation = CC_OP_EFLAGS;
}

/* Ends a block that has no jump. The engine's own way to do that goes through its main loop every time. */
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

static TCGArg *callee(TCGOp *call)
{
    return &call->args[TCGOP_CALLO(call) + TCGOP_CALLI(call)];
}

static TCGArg *flags_of_call(TCGOp *call)
{
    return callee(call) + 1;
}

static bool is_call_to(TCGOp *op, void *function)
{
    return op->opc == INDEX_op_call && *callee(op) == (TCGArg)function;
}

static bool is_guest_access(TCGOp *op)
{
    return op->opc >= INDEX_op_qemu_ld_i32 && op->opc <= INDEX_op_qemu_st_i64;
}

static void require_alignment(TCGOp *access)
{
    TCGMemOpIdx old = access->args[GUEST_ACCESS_MEMOP];

    access->args[GUEST_ACCESS_MEMOP] = make_memop_idx(get_memop(old) | MO_ALIGN_16, get_mmuidx(old));
}

static void speed_up_vector_call(TCGOp *call)
{
    /* Without this flag, every general register would be stored before the call and loaded again after it. */
    *flags_of_call(call) |= TCG_CALL_NO_RWG;
    if (is_call_to(call, helper_pcmpeqb_xmm))
        *callee(call) = (TCGArg)compare_bytes;
    else if (is_call_to(call, helper_pmovmskb_xmm))
        *callee(call) = (TCGArg)gather_signs;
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
        } else if (is_guest_access(op)) {
            if ((traits & ALIGNED) && !has_accessed_memory)
                require_alignment(op);
            has_accessed_memory = true;
        } else if (op->opc == INDEX_op_call && (traits & ONLY_VECTORS)) {
            speed_up_vector_call(op);
        } else if (is_call_to(op, helper_cc_compute_all) && !has_accessed_memory) {
            /* `setcc` works the flags out and then stores. A fault in the store must find them worked out, or
               it would work them out again from what is no longer there. */
            tcg_set_insn_start_param(start, INSN_START_FLAGS_OPERATION, CC_OP_EFLAGS);
        }
    }
}

/* Goes straight to `target` if its slot in the jump cache has it. */
static void add_jump_lookup(TCGContext *s, TCGv_i64 target)
{
    TCGv_i64 found = tcg_temp_new_i64(s);
    TCGv_ptr slot = tcg_temp_new_ptr(s);
    TCGv_ptr code = tcg_temp_local_new_ptr(s);
    TCGLabel *missing = gen_new_label(s);

    tcg_gen_shri_i64(s, found, target, JUMP_SLOT_BITS);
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

static bool is_store_to_rip(TCGContext *s, TCGOp *op)
{
    return op->opc == INDEX_op_st_i64 && op->args[HOST_STORE_BASE] == tcgv_ptr_arg(s, s->cpu_env) &&
           op->args[HOST_STORE_OFFSET] == offsetof(CPUX86State, eip);
}

/* Puts a look into our jump cache before each call with which the block would look into the engine's. */
static void use_our_jump_cache(TCGContext *s)
{
    TCGv_i64 target = tcg_temp_new_i64(s);
    TCGOp *last_store = NULL;
    TCGOp *op;

    QTAILQ_FOREACH(op, &s->ops, link) {
        TCGOp *end = tcg_last_op(s);

        if (is_store_to_rip(s, op))
            last_store = op;
        else if (op->opc == INDEX_op_set_label)
            last_store = NULL;
        if (!is_call_to(op, helper_lookup_tb_ptr))
            continue;
        if (last_store) {
            /* Take the target from where RIP was set, so that the slot of a constant target is a constant. */
            tcg_gen_mov_i64(s, target, temp_tcgv_i64(s, arg_temp(last_store->args[HOST_STORE_VALUE])));
            move_before(s, last_store, end);
        } else {
            tcg_gen_ld_i64(s, target, s->cpu_env, offsetof(CPUX86State, eip));
        }
        add_jump_lookup(s, target);
        move_before(s, op, end);
        *callee(op) = (TCGArg)jumps_find;
    }
}

/* Adds one instruction: our operation, the engine's translation, or one after the other. */
static void add_instruction(TCGContext *s, const TranslatorOps *x86, struct decoder *decoder, struct step step)
{
    DisasContextBase *block = &decoder->base;
    TCGOp *start;

    if (step.traits & CHECKPOINT) {
        store_flags_operation(s, decoder);
        add_call(s, NULL, checkpoint, 0, 1, (uint64_t[]){ block->pc_next });
    }
    block->num_insns++;
    x86->insn_start(block, cpu);
    start = tcg_last_op(s);
    /* The engine has just copied this field into the op, so a difference means that `struct decoder` is wrong. */
    if (start->args[INSN_START_FLAGS_OPERATION] != decoder->flags_operation)
        abort();
    if (step.operation)
        add_operation(s, decoder, step);
    if (step.traits & ENGINE_RUNS_IT) {
        x86->translate_insn(block, cpu);
        mend(s, start, step.traits);
    } else {
        block->pc_next += step.length;
        /* Fetching the last byte faults if the instruction reaches into a page that cannot be executed. */
        cpu_ldub_code(env, block->pc_next - 1);
    }
}

/* The engine calls this to translate the block `tb`, of at most `most` instructions. */
void translator_loop(const TranslatorOps *x86, DisasContextBase *block, CPUState *unused, TranslationBlock *tb, int most)
{
    static unsigned buffer_flushes;
    TCGContext *s = uc->tcg_ctx;
    struct decoder *decoder = (struct decoder *)block;
    bool was_flushed = buffer_flushes != s->tb_ctx.tb_flush_count;
    bool is_stepping = tb->flags & STEPPING_FLAGS;
    /* The engine only limits a block's length in order to redo a store into running code. */
    bool is_partial = tb->cflags & CF_COUNT_MASK;

    buffer_flushes = s->tb_ctx.tb_flush_count;
    if (was_flushed)
        jumps_forget();
    most = is_stepping ? 1 : MIN(most, LONGEST_BLOCK);
    *block = (DisasContextBase){ .tb = tb, .pc_first = tb->pc, .pc_next = tb->pc, .max_insns = most };
    x86->init_disas_context(block, cpu);
    callbacks.begin_block(tb->pc, is_partial, was_flushed);

    while (block->is_jmp == DISAS_NEXT && block->num_insns < most) {
        struct step step = callbacks.plan_step(block->pc_next);

        if (step.traits & ENDS_BEFORE)
            break;
        add_instruction(s, x86, decoder, step);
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
