/* Adds one instruction to a translation. The engine translates it, unless blocks.rs has an operation for it, and
   what the engine gets wrong or makes slow is mended here. blocks.c calls it. */

#include "ops.h"
#include "exec/cpu_ldst.h"

void helper_pcmpeqb_xmm(CPUX86State *env, ZMMReg *target, ZMMReg *source);
uint32_t helper_pmovmskb_xmm(CPUX86State *env, ZMMReg *source);
uint64_t helper_cc_compute_all(uint64_t result, uint64_t source, uint64_t second_source, int operation);

/* The functions in this first part are called by translated code. */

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

/* The functions in this second part add and change ops. */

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

    for (TCGOp *op = QTAILQ_NEXT(start, link); op; op = QTAILQ_NEXT(op, link)) {
        if (is_guest_access(op)) {
            if ((traits & ALIGNED) && !has_accessed_memory)
                require_alignment(op);
            if ((env->hflags & IN_WINDOW) && window_suits(start->args[INSN_START_ADDRESS]))
                op->args[GUEST_ACCESS_MEMOP] |= THROUGH_WINDOW;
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

/* At a branch, the engine keeps its values in registers for our chains' sake. Within an instruction, the branch's
   target may need them, so this has it store them, as it does at a label. */
static void settle_at_branches(TCGContext *s, TCGOp *start)
{
    for (TCGOp *op = start; op; op = QTAILQ_NEXT(op, link)) {
        if (is_branch(op)) {
            TCGLabel *label = gen_new_label(s);

            /* The engine would remove a label that nothing refers to. */
            label->refs = 1;
            tcg_op_insert_after(s, op, INDEX_op_set_label)->args[0] = label_arg(label);
        }
    }
}

static bool calls(TCGOp *start, void *function)
{
    for (TCGOp *op = start; op; op = QTAILQ_NEXT(op, link)) {
        if (is_call_to(op, function))
            return true;
    }
    return false;
}

/* Has the engine translate the next instruction. */
static void translate(TCGContext *s, const TranslatorOps *x86, struct decoder *decoder)
{
    struct decoder before = *decoder;
    TCGOp *end = tcg_last_op(s);
    bool follows_logic = before.flags_operation >= CC_OP_LOGICB && before.flags_operation <= CC_OP_LOGICQ;

    x86->translate_insn(&decoder->base, cpu);
    if (!follows_logic || !calls(QTAILQ_NEXT(end, link), helper_cc_compute_all))
        return;
    /* After `test`, most conditions cost a call. A comparison with zero gives the same flags, and needs none. */
    remove_after(s, end);
    *decoder = before;
    tcg_gen_movi_i64(s, s->cpu_cc_src, 0);
    tcg_gen_mov_i64(s, decoder->subtraction_left, s->cpu_cc_dst);
    decoder->flags_operation += CC_OP_SUBB - CC_OP_LOGICB;
    decoder->is_operation_unstored = true;
    x86->translate_insn(&decoder->base, cpu);
}

/* Adds our operation, the engine's translation, or one after the other. */
TCGOp *instructions_add(TCGContext *s, const TranslatorOps *x86, struct decoder *decoder, struct step step)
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
    /* The engine has just copied these fields, so a difference means that `struct decoder` is wrong. */
    if (start->args[INSN_START_FLAGS_OPERATION] != decoder->flags_operation || decoder->mode_flags != block->tb->flags)
        abort();
    if (step.operation)
        add_operation(s, decoder, step);
    if (step.traits & ENGINE_RUNS_IT) {
        translate(s, x86, decoder);
        mend(s, start, step.traits);
    } else {
        block->pc_next += step.length;
        /* Fetching the last byte faults if the instruction reaches into a page that cannot be executed. */
        cpu_ldub_code(env, block->pc_next - 1);
    }
    if (!step.target)
        settle_at_branches(s, start);
    return start;
}

/* The decoder forgets how the flags were set at a conditional jump. This recalls it from the jump's ops. */
void instructions_recall_flags(TCGContext *s, struct decoder *decoder, TCGOp *jump)
{
    CCOp operation = jump->args[INSN_START_FLAGS_OPERATION];

    for (TCGOp *op = jump, *next; op; op = next) {
        next = QTAILQ_NEXT(op, link);
        if (op->opc == INDEX_op_discard && op->args[0] == tcgv_i64_arg(s, decoder->subtraction_left))
            tcg_op_remove(s, op);
        else if (op->opc == INDEX_op_movi_i32 && op->args[0] == tcgv_i32_arg(s, s->cpu_cc_op))
            operation = op->args[1];
        else if (is_call_to(op, helper_cc_compute_all))
            operation = CC_OP_EFLAGS;
    }
    decoder->flags_operation = operation;
}
