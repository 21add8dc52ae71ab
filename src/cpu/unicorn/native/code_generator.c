/* Unicorn's code generator, with our additions. It takes the place of the engine's own `tcg.c` at link time.

   build/patch.rs makes the copy that is included here, whose only changes are the calls to the functions below. They
   emit code through the engine's own emitters. */

#include "../engine.h"

static void emit_prologue(TCGContext *s);
static void emit_op(TCGContext *s, const TCGOp *op, const TCGArg *args, const int *const_args);
static void emit_call(TCGContext *s, tcg_insn_unit *function, int flags);
static bool emit_escapes_of_accesses(TCGContext *s);
static void free_scratch_registers(TCGContext *s, const TCGOp *op, TCGRegSet inputs);
static void set_pin(TCGContext *s, TCGTemp *pin, TCGReg value);
static void set_pin_from(TCGContext *s, TCGTemp *pin, TCGTemp *source, bool is_last_use);
static TCGReg register_for_pin(TCGContext *s, const TCGTemp *pin, const TCGArgConstraint *constraint,
                               const TCGArg *args, const int *const_args, TCGRegSet inputs, TCGRegSet outputs);
static void forget_stored_pins(void);
static void begin_code(void);
static void improve_ops(TCGContext *s);

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#include "patched_tcg.c"
#pragma GCC diagnostic pop

#define OPC_RORX (0xf0 | P_EXT3A | P_SIMDF2)
#define OPC_BT_GROUP (0xba | P_EXT)
#define EXT_BTS 5
#define EXT_TEST 0
/* The engine keeps an access's operands out of these two. */
#define SCRATCH TCG_REG_L0
#define SECOND_SCRATCH TCG_REG_L1

/* The first part is about the pins. The engine knows them as fixed registers, which it takes to be constant. */

static TCGTemp *pinned[ARRAY_SIZE(pins)];

void pins_open(TCGContext *s)
{
    for (TCGTemp *global = s->temps; global < s->temps + s->nb_globals; global++) {
        for (int i = 0; i < ARRAY_SIZE(pins); i++) {
            if (!global->fixed_reg && global->mem_offset == pins[i].offset) {
                global->fixed_reg = true;
                global->reg = pins[i].host;
                tcg_regset_set_reg(s->reserved_regs, pins[i].host);
                pinned[i] = global;
            }
        }
    }
    /* An escape keeps every register, so an access need not free those that a call would change. */
    for (TCGOpcode access = INDEX_op_qemu_ld_i32; access <= INDEX_op_qemu_st_i64; access++)
        s->tcg_op_defs[access].flags &= ~TCG_OPF_CALL_CLOBBER;
}

static void load_pins(TCGContext *s)
{
    for (int i = 0; i < ARRAY_SIZE(pins); i++)
        tcg_out_ld(s, TCG_TYPE_I64, pins[i].host, TCG_AREG0, pins[i].offset);
}

static void store_pin(TCGContext *s, const struct pin *pin)
{
    tcg_out_st(s, TCG_TYPE_I64, pin->host, TCG_AREG0, pin->offset);
}

static void store_pins(TCGContext *s)
{
    for (int i = 0; i < ARRAY_SIZE(pins); i++)
        store_pin(s, &pins[i]);
}

/* Other code may lead to the place that comes next. */
static void forget_stored_pins(void)
{
    for (int i = 0; i < ARRAY_SIZE(pins); i++)
        pinned[i]->mem_coherent = false;
}

static void set_pin(TCGContext *s, TCGTemp *pin, TCGReg value)
{
    tcg_out_mov(s, TCG_TYPE_I64, pin->reg, value);
    pin->mem_coherent = false;
}

static void set_pin_from(TCGContext *s, TCGTemp *pin, TCGTemp *source, bool is_last_use)
{
    temp_load(s, source, s->tcg_target_available_regs[source->type], s->reserved_regs, 0);
    set_pin(s, pin, source->reg);
    if (is_last_use)
        temp_dead(s, source);
}

/* Chooses where an op puts a result that is meant for a pin. */
static TCGReg register_for_pin(TCGContext *s, const TCGTemp *pin, const TCGArgConstraint *constraint,
                               const TCGArg *args, const int *const_args, TCGRegSet inputs, TCGRegSet outputs)
{
    bool needs_new_register = constraint->ct & TCG_CT_NEWREG;

    if ((constraint->ct & TCG_CT_ALIAS) && !const_args[constraint->alias_index])
        return args[constraint->alias_index];
    if (!needs_new_register && tcg_regset_test_reg(constraint->u.regs, pin->reg))
        return pin->reg;
    return tcg_reg_alloc(s, constraint->u.regs, outputs | (needs_new_register ? inputs : 0), 0, false);
}

static void emit_call(TCGContext *s, tcg_insn_unit *function, int flags)
{
    for (int i = 0; i < ARRAY_SIZE(pins) && !(flags & TCG_CALL_NO_READ_GLOBALS); i++) {
        if (!pinned[i]->mem_coherent)
            store_pin(s, &pins[i]);
        pinned[i]->mem_coherent = true;
    }
    tcg_out_call(s, function);
    if (!(flags & (TCG_CALL_NO_READ_GLOBALS | TCG_CALL_NO_WRITE_GLOBALS | TCG_CALL_NO_RETURN)))
        load_pins(s);
}

/* The second part is about the ways into and out of translated code. */

static tcg_insn_unit *escape_routine;

/* It saves the registers as a `struct escape_frame`, whose last field is its return address. */
static void emit_escape_routine(TCGContext *s)
{
    const int alignment_gap = 8;

    escape_routine = s->code_ptr;
    store_pins(s);
    for (int host = TCG_REG_R15; host >= TCG_REG_RAX; host--)
        tcg_out_push(s, host);
    tcg_out_mov(s, TCG_TYPE_PTR, tcg_target_call_iarg_regs[0], TCG_REG_RSP);
    tcg_out_addi(s, TCG_REG_RSP, -alignment_gap);
    tcg_out_call(s, (tcg_insn_unit *)escapes_serve);
    tcg_out_addi(s, TCG_REG_RSP, alignment_gap);
    /* The next register's pop overwrites the saved RSP. */
    for (int host = TCG_REG_RAX; host <= TCG_REG_R15; host++)
        tcg_out_pop(s, host == TCG_REG_RSP ? host + 1 : host);
    tcg_out_opc(s, OPC_RET, 0, 0, 0);
}

/* Puts the loading of the pins after the engine's prologue, and their storing before its epilogue. */
static void emit_prologue(TCGContext *s)
{
    const TCGReg first_code = tcg_target_call_iarg_regs[1], kept_code = tcg_target_call_iarg_regs[2];
    tcg_insn_unit *after_address, *engines_epilogue;

    tcg_out_mov(s, TCG_TYPE_PTR, kept_code, first_code);
    tcg_out_modrm_sib_offset(s, OPC_LEA | P_REXW, first_code, -1, -1, 0, (intptr_t)s->code_ptr);
    after_address = s->code_ptr;
    tcg_target_qemu_prologue(s);
    engines_epilogue = s->tb_ret_addr;

    tcg_patch32(after_address - sizeof(int32_t), s->code_ptr - after_address);
    load_pins(s);
    tcg_out_modrm(s, OPC_GRP5, EXT5_JMPN_Ev, kept_code);

    s->code_gen_epilogue = s->code_ptr;
    tcg_out_movi(s, TCG_TYPE_REG, TCG_REG_RAX, 0);
    s->tb_ret_addr = s->code_ptr;
    store_pins(s);
    tcg_out_jmp(s, engines_epilogue);
    emit_escape_routine(s);
}

static void emit_escape(TCGContext *s, struct escape escape, const tcg_insn_unit *origin)
{
    tcg_out_call(s, escape_routine);
    escape.distance = s->code_ptr - origin;
    memcpy(s->code_ptr, &escape, sizeof escape);
    s->code_ptr += sizeof escape;
}

/* Emits a jump whose distance is yet to be filled in, and returns its end. */
static tcg_insn_unit *emit_open_jump(TCGContext *s, int opcode)
{
    tcg_out_opc(s, opcode, 0, 0, 0);
    tcg_out32(s, 0);
    return s->code_ptr;
}

/* A link changes the jump that leads to the escape: the one to its label, or else one that is made for that. */
static void emit_exit(TCGContext *s, const TCGOp *op)
{
    struct escape escape = { .kind = op->args[ESCAPE_KIND], .address = op->args[ESCAPE_ADDRESS] };
    const TCGLabel *label = arg_label(op->args[ESCAPE_LABEL]);
    const TCGRelocation *jump = label ? QSIMPLEQ_FIRST(&label->relocs) : NULL;

    if (escape.kind != ESCAPE_NEAR_JUMP && escape.kind != ESCAPE_FAR_JUMP)
        emit_escape(s, escape, s->code_ptr);
    else
        emit_escape(s, escape, jump ? jump->ptr + sizeof(int32_t) : emit_open_jump(s, OPC_JMP_long));
}

/* Only the pins still have values, so any other register is free. */
static void emit_jump_lookup(TCGContext *s, TCGReg target)
{
    const TCGReg slot = target == TCG_REG_RAX ? TCG_REG_RSI : TCG_REG_RAX;
    const TCGReg table = target == TCG_REG_RCX ? TCG_REG_RSI : TCG_REG_RCX;
    tcg_insn_unit *miss;

    tcg_out_modrm(s, OPC_IMUL_GvEvIz, slot, target);
    tcg_out32(s, JUMP_MULTIPLIER);
    tcg_out_shifti(s, SHIFT_SHR, slot, 32 - JUMP_SLOT_BITS);
    tgen_arithr(s, ARITH_ADD, slot, slot);
    tcg_out_movi(s, TCG_TYPE_PTR, table, (uintptr_t)jumps);
    tcg_out_modrm_sib_offset(s, OPC_CMP_GvEv | P_REXW, target, table, slot, MO_64, offsetof(struct jump, address));
    miss = emit_open_jump(s, OPC_JCC_long + JCC_JNE);
    tcg_out_modrm_sib_offset(s, OPC_GRP5, EXT5_JMPN_Ev, table, slot, MO_64, offsetof(struct jump, code));
    tcg_patch32(miss - sizeof(int32_t), s->code_ptr - miss);
    tcg_out_st(s, TCG_TYPE_I64, target, TCG_AREG0, offsetof(CPUX86State, eip));
    emit_escape(s, (struct escape){ .kind = ESCAPE_TO_RIP }, s->code_ptr);
}

/* The third part is about accesses to the guest's memory. Their escapes come at the translation's end. */

static struct access {
    struct escape escape;
    tcg_insn_unit *jumps[2], *end;
    struct access *next;
} *accesses;

static void free_scratch_registers(TCGContext *s, const TCGOp *op, TCGRegSet inputs)
{
    if (!is_guest_access(op))
        return;
    tcg_reg_free(s, SCRATCH, inputs);
    if (!(op->args[2] & THROUGH_WINDOW))
        tcg_reg_free(s, SECOND_SCRATCH, inputs);
}

/* Compares `last` with the limit of the page at `first`. */
static void emit_limit_comparison(TCGContext *s, TCGReg first, TCGReg last, bool writes)
{
    if (have_bmi2) {
        tcg_out_vex_modrm(s, OPC_RORX | P_REXW, SCRATCH, 0, first);
        tcg_out8(s, ADDRESS_BITS);
    } else {
        tcg_out_mov(s, TCG_TYPE_I64, SCRATCH, first);
        tcg_out_shifti(s, SHIFT_ROR | P_REXW, SCRATCH, ADDRESS_BITS);
    }
    tcg_out_shifti(s, SHIFT_SHR | P_REXW, SCRATCH, 64 - PAGE_NUMBER_BITS);
    if (writes) {
        tcg_out_modrm(s, OPC_BT_GROUP | P_REXW, EXT_BTS, SCRATCH);
        tcg_out8(s, PAGE_NUMBER_BITS);
    }
    tcg_out_modrm_sib_offset(s, OPC_CMP_GvEv | P_REXW | P_GS, last, -1, SCRATCH, MO_64, 0);
}

/* Returns the register that has the sum. */
static TCGReg emit_sum(TCGContext *s, TCGReg scratch, TCGReg address, int offset)
{
    if (offset == 0)
        return address;
    tcg_out_modrm_offset(s, OPC_LEA | P_REXW, scratch, address, offset);
    return scratch;
}

static void emit_guard(TCGContext *s, TCGReg address, const struct window_guard *guard)
{
    const TCGReg first = emit_sum(s, SCRATCH, address, guard->first);
    const TCGReg last = emit_sum(s, SECOND_SCRATCH, address, guard->last);

    emit_limit_comparison(s, first, last, guard->writes);
    tcg_out_jxx(s, JCC_JAE, guard->detour, false);
}

static void emit_window_check(TCGContext *s, struct access *access, TCGReg address, MemOp operation)
{
    const unsigned misaligned = (1 << get_alignment_bits(operation)) - 1;

    emit_limit_comparison(s, address, address, access->escape.kind == ESCAPE_STORE);
    access->jumps[0] = emit_open_jump(s, OPC_JCC_long + JCC_JAE);
    if (misaligned) {
        tcg_out_modrm(s, OPC_GRP3_Ev, EXT_TEST, address);
        tcg_out32(s, misaligned);
        access->jumps[1] = emit_open_jump(s, OPC_JCC_long + JCC_JNE);
    }
}

static void emit_access(TCGContext *s, TCGOpcode opcode, TCGReg value, TCGReg address, TCGArg description)
{
    const bool is_load = opcode == INDEX_op_qemu_ld_i32 || opcode == INDEX_op_qemu_ld_i64;
    const MemOp operation = get_memop(description);
    struct access *access = tcg_malloc(s, sizeof *access);
    TCGReg host_address = address;

    *access = (struct access){ .escape.kind = is_load ? ESCAPE_LOAD : ESCAPE_STORE, .next = accesses };
    access->escape.running = description >> ACCESS_RUNNING_SHIFT;
    access->escape.operation = operation;
    access->escape.value_register = value;
    access->escape.address_register = address;
    access->escape.is_wide = opcode == INDEX_op_qemu_ld_i64;
    accesses = access;
    if (description & THROUGH_WINDOW) {
        emit_window_check(s, access, address, operation);
    } else {
        tcg_out_tlb_load(s, address, 0, get_mmuidx(description), operation, access->jumps,
                         is_load ? offsetof(CPUTLBEntry, addr_read) : offsetof(CPUTLBEntry, addr_write));
        access->jumps[0] += sizeof(int32_t);
        host_address = SECOND_SCRATCH;
    }
    if (is_load)
        tcg_out_qemu_ld_direct(s, value, 0, host_address, -1, 0, 0, access->escape.is_wide, operation);
    else
        tcg_out_qemu_st_direct(s, value, 0, host_address, -1, 0, 0, operation);
    access->end = s->code_ptr;
}

/* Returns false if the buffer is full. */
static bool emit_escapes_of_accesses(TCGContext *s)
{
    for (const struct access *access = accesses; access; access = access->next) {
        for (int i = 0; i < ARRAY_SIZE(access->jumps) && access->jumps[i]; i++)
            tcg_patch32(access->jumps[i] - sizeof(int32_t), s->code_ptr - access->jumps[i]);
        emit_escape(s, access->escape, access->end);
        if ((void *)s->code_ptr > s->code_gen_highwater)
            return false;
    }
    return true;
}

static void begin_code(void)
{
    accesses = NULL;
    forget_stored_pins();
}

static void emit_op(TCGContext *s, const TCGOp *op, const TCGArg *args, const int *const_args)
{
    if (op->opc == INDEX_op_qemu_st_i64 && args[2] == GUARD_MARK)
        emit_guard(s, args[1], (const struct window_guard *)op->args[3]);
    else if (op->opc == INDEX_op_goto_ptr)
        emit_jump_lookup(s, args[0]);
    else if (is_guest_access(op))
        emit_access(s, op->opc, args[0], args[1], args[2]);
    else if (op->opc == INDEX_op_exit_tb && args[0] == ESCAPE_MARK)
        emit_exit(s, op);
    else
        tcg_out_op(s, op->opc, args, const_args);
}

/* The last part changes ops, once the engine has optimised them. */

/* The decoder works a result out in a temporary, and then moves it. The engine would only rename the register, which it
   cannot do for a pin. So this swaps the two, and the temporary's copy is dropped if nothing reads it. */
static void aim_result_at_pin(TCGContext *s, TCGOp *move)
{
    TCGOp *before = QTAILQ_PREV(move, link);
    const bool has_one_result = before->opc != INDEX_op_discard && s->tcg_op_defs[before->opc].nb_oargs == 1;

    if (has_one_result && before->args[0] == move->args[1] && !arg_temp(move->args[1])->temp_global) {
        before->args[0] = move->args[0];
        move->args[0] = move->args[1];
        move->args[1] = before->args[0];
    }
}

/* Also drops each store of the flags' operation that repeats the last, as those of a chain's blocks often do. */
static void improve_ops(TCGContext *s)
{
    const TCGArg flags_operation = tcgv_i32_arg(s, s->cpu_cc_op);
    TCGArg stored = CC_OP_DYNAMIC;
    TCGOp *op, *next;

    QTAILQ_FOREACH_SAFE(op, &s->ops, link, next) {
        if (op->opc == INDEX_op_mov_i64 && arg_temp(op->args[0])->fixed_reg)
            aim_result_at_pin(s, op);
        else if (op->opc == INDEX_op_set_label || op->opc == INDEX_op_call)
            stored = CC_OP_DYNAMIC;
        else if (op->args[0] != flags_operation)
            continue;
        else if (op->opc == INDEX_op_movi_i32 && op->args[1] == stored)
            tcg_op_remove(s, op);
        else
            stored = op->opc == INDEX_op_movi_i32 ? op->args[1] : CC_OP_DYNAMIC;
    }
}
