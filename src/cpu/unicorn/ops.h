/* What the files that build a translation share. A translation in the making is a list of ops in the engine's
   intermediate form, which they add to and look at. */

#include "engine.h"
#include "exec/translator.h"
#include "tcg/tcg-op.h"

/* A chain takes in no further block once it has this many instructions. */
#define LONG_CHAIN 24
#define MOST_INSTRUCTIONS (LONG_CHAIN + LONGEST_BLOCK)

/* This mirrors the start of the x86 decoder's private state, as far as its knowledge of the lazily computed flags.
   No header declares the original, so `instructions_add` checks the layout as it runs. */
struct decoder {
    DisasContextBase base;
    int prefixes[4];
    target_ulong addresses[3];
    int modes[9];
    CCOp flags_operation, unused;
    bool is_operation_unstored;
    int more_modes[9];
    uint64_t mode_flags;
    int features[8];
    /* After a subtraction, this has its left operand. */
    TCGv subtraction_left;
};

/* These are the positions of arguments in the ops that we look at. */
enum { INSN_START_ADDRESS, INSN_START_FLAGS_OPERATION };
enum { GUEST_ACCESS_VALUE, GUEST_ACCESS_ADDRESS, GUEST_ACCESS_MEMOP };
enum { HOST_ACCESS_VALUE, HOST_ACCESS_BASE, HOST_ACCESS_OFFSET };
enum { BRANCH_LEFT, BRANCH_RIGHT, BRANCH_CONDITION, BRANCH_LABEL };

/* Adds a call to a function that takes `count` 64-bit constants, two at most. `result` may be NULL. */
static inline void add_call(TCGContext *s, TCGv_i64 result, void *function, unsigned flags, int count,
                            const uint64_t *values)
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

/* Adds a call to a function that takes one constant and returns host code, and a jump to that code. */
static inline void add_jump_through(TCGContext *s, void *function, uint64_t argument)
{
    TCGv_i64 code = tcg_temp_new_i64(s);

    add_call(s, code, function, 0, 1, &argument);
    tcg_gen_op1i(s, INDEX_op_goto_ptr, tcgv_i64_arg(s, code));
    tcg_temp_free_i64(s, code);
}

#ifdef IS_NATIVE
/* `label` is the one that has just been set, if a single branch leads to it. */
static inline void add_escape(TCGContext *s, enum escape_kind kind, uint64_t address, TCGLabel *label)
{
    tcg_gen_op4(s, INDEX_op_exit_tb, ESCAPE_MARK, kind, address, label_arg(label));
}
#endif

/* Adds a jump to the rest of a block that has been counted. */
static inline void add_detour(TCGContext *s, uint64_t address, int instructions)
{
    const uint64_t key = address | (uint64_t)instructions << DETOUR_LENGTH_SHIFT;

#ifdef IS_NATIVE
    add_escape(s, ESCAPE_DETOUR, key, NULL);
#else
    add_jump_through(s, jumps_find_detour, key);
#endif
}

/* Ops can only be added at the end. This moves those that came after `old_end` to where they belong. */
static inline void move_before(TCGContext *s, TCGOp *place, TCGOp *old_end)
{
    for (TCGOp *op; (op = QTAILQ_NEXT(old_end, link));) {
        QTAILQ_REMOVE(&s->ops, op, link);
        QTAILQ_INSERT_BEFORE(place, op, link);
    }
}

static inline void remove_after(TCGContext *s, TCGOp *last)
{
    while (tcg_last_op(s) != last)
        tcg_op_remove(s, tcg_last_op(s));
}

static inline TCGArg *callee(TCGOp *call)
{
    return &call->args[TCGOP_CALLO(call) + TCGOP_CALLI(call)];
}

static inline TCGArg *flags_of_call(TCGOp *call)
{
    return callee(call) + 1;
}

static inline bool is_call_to(TCGOp *op, void *function)
{
    return op->opc == INDEX_op_call && *callee(op) == (TCGArg)function;
}

static inline int output_count(TCGContext *s, const TCGOp *op)
{
    return op->opc == INDEX_op_call ? TCGOP_CALLO(op) : s->tcg_op_defs[op->opc].nb_oargs;
}

static inline bool uses_window(const TCGOp *access)
{
    return access->args[GUEST_ACCESS_MEMOP] & THROUGH_WINDOW;
}

static inline bool is_guest_store(const TCGOp *op)
{
    return op->opc == INDEX_op_qemu_st_i32 || op->opc == INDEX_op_qemu_st_i64;
}

static inline bool is_branch(const TCGOp *op)
{
    return op->opc == INDEX_op_brcond_i32 || op->opc == INDEX_op_brcond_i64;
}

static inline TCGv_i64 operand(TCGContext *s, const TCGOp *op, int position)
{
    return temp_tcgv_i64(s, arg_temp(op->args[position]));
}

static inline TCGv_ptr as_pointer(TCGv_i64 value)
{
    return (TCGv_ptr)value;
}

/* The last address in a translation's page at which any instruction or client request lies wholly within it. */
static inline uint64_t last_whole_step(const TranslationBlock *tb)
{
    const int longest_step = 19;

    return (tb->pc & TARGET_PAGE_MASK) + TARGET_PAGE_SIZE - longest_step;
}

/* The decoder puts off storing which operation last set the flags, and code outside the block needs to know. */
static inline void store_flags_operation(TCGContext *s, struct decoder *decoder)
{
    if (decoder->is_operation_unstored)
        tcg_gen_movi_i32(s, s->cpu_cc_op, decoder->flags_operation);
    decoder->is_operation_unstored = false;
}

/* A block that is not to run branches to its label. */
struct entry {
    uint64_t address;
    union summary summary;
    TCGLabel *elsewhere;
    /* If stacks are measured, a plain block that would go below the floor branches here. */
    TCGLabel *too_deep;
    bool is_plain, may_move_stack;
};

#pragma GCC visibility push(hidden)
/* In instructions.c. Adding an instruction returns its first op. */
TCGOp *instructions_add(TCGContext *s, const TranslatorOps *x86, struct decoder *decoder, struct step step);
void instructions_recall_flags(TCGContext *s, struct decoder *decoder, TCGOp *jump);

/* In entries.c. `body` is the block's first op, and `previous` the entry of the block before it in its chain, or NULL. */
struct entry entries_add(TCGContext *s, TCGOp *body, uint64_t address, union summary summary, bool is_careful,
                         const struct entry *previous);
void entries_add_way_out(TCGContext *s, struct entry entry);

/* In exits.c. */
void exits_begin(TCGContext *s);
bool exits_take_branch(TCGContext *s, TCGOp *jump, uint64_t target, uint64_t *next);
void exits_add_jump(TCGContext *s, const TranslationBlock *tb, uint64_t target, TCGLabel *label);
void exits_finish(TCGContext *s, const TranslationBlock *tb);

/* In stores.c. `starts` has the first op of each of a block's instructions, or NULL if its stores are not wanted. */
void stores_report(TCGContext *s, TCGOp *const *starts, int count);

/* In lookups.c. `left` has, for each instruction, how many its block has from there on. */
void lookups_share(TCGContext *s, const uint8_t *left);
#pragma GCC visibility pop
