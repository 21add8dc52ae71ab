/* Opens and runs the engine, hears of its faults, and moves a thread's state in and out. mod.rs calls it. */

#include "engine.h"
#include "accel/tcg/translate-all.h"
#include "exec/cpu_ldst.h"

/* These three are `Registers`, `FpuState` and `Context` in the syscalls crate. */
struct registers {
    uint64_t general[16], rip;
};

struct fpu_state {
    uint16_t control, status, tags, opcode;
    uint64_t instruction, operand;
    uint32_t mxcsr, mxcsr_mask;
    uint64_t st[8][2], xmm[16][2], reserved[12];
};

struct context {
    struct registers regs;
    uint64_t rflags, fs_base, gs_base;
    struct fpu_state fpu;
    uint64_t ymm_upper[16][2];
};

_Static_assert(offsetof(CPUX86State, regs) == offsetof(struct registers, general) &&
               offsetof(CPUX86State, eip) == offsetof(struct registers, rip),
               "Rust takes the start of the CPU's state for `Registers`");

/* This is `X87Registers` in x87_registers.rs, which Rust lays over the engine's own fields. */
struct x87_registers {
    uint32_t top;
    uint16_t status, control;
    uint8_t is_empty[8];
};

#define IS_X87_FIELD(ours, engines) \
    (offsetof(struct x87_registers, ours) == offsetof(CPUX86State, engines) - offsetof(CPUX86State, fpstt))
_Static_assert(IS_X87_FIELD(status, fpus) && IS_X87_FIELD(control, fpuc) && IS_X87_FIELD(is_empty, fptags),
               "Rust takes these fields for `X87Registers`");

struct x87_words {
    uint16_t control, status;
};

/* This tells Rust where the pieces of the engine's state lie. `Parts` in mod.rs has their types. */
struct parts {
    void *registers, *xmm, *ymm_upper, *mxcsr, *counter, *fs_base, *gs_base, *tlb, *x87, *x87_values;
} engine_parts;

/* build.rs writes this file from shared_with_c.rs. */
#include "layout_checks.h"

/* The x87's status word, its control word and MXCSR all have the six exceptions in their lowest bits. */
#define ALL_EXCEPTIONS 0x3f
#define DENORMAL_EXCEPTION 0x02
/* The engine's own flags for the five exceptions of IEEE 754 have the x86's values. */
#define IEEE_EXCEPTIONS (ALL_EXCEPTIONS & ~DENORMAL_EXCEPTION)

/* These are the other fields of the x87's status word that we use. */
#define FSW_ERROR_SUMMARY 0x0080
#define FSW_TOP_SHIFT 11
#define FSW_TOP (7 << FSW_TOP_SHIFT)
#define FSW_BUSY 0x8000

/* Linux runs a 64-bit program in this ring, with these selectors. */
#define USER_RING 3
#define USER_CS 0x33
#define USER_SS 0x2b

uc_engine *uc;
CPUState *cpu;
CPUX86State *env;
struct callbacks callbacks;
int user_mode;
TCGv_i64 budget_variable;
int stop_reason;
/* This is the place in translated code whose access caused the latest fill. */
static uintptr_t filling_for;

void engine_forget_code(uint64_t offset, uint64_t length)
{
    tb_invalidate_phys_range(uc, offset, offset + length);
    jumps_forget();
    links_undo(offset);
}

/* Some address no longer leads to this frame. */
void engine_forget_way_to(uint64_t frame_offset)
{
    jumps_forget();
    links_undo_far(frame_offset);
}

bool engine_open_window(void)
{
    return window_open();
}

static void QEMU_NORETURN raise_at(int vector, uintptr_t host_pc)
{
    cpu->exception_index = vector;
    env->exception_is_int = 0;
    cpu_loop_exit_restore(cpu, host_pc);
}

/* Stands in for the virtual TLB's fill, which looks up the guest's state on every miss. */
static bool fill_tlb(CPUState *unused, vaddr address, int size, MMUAccessType access, int mode, bool probe,
                     uintptr_t host_pc)
{
    /* Only descriptor tables are read in another mode, and we have none. */
    if (mode != user_mode)
        raise_at(EXCP0D_GPF, host_pc);
    filling_for = host_pc;
    if (callbacks.translate(address, size, access))
        return true;
    if (!probe)
        raise_at(EXCP0E_PAGE, host_pc);
    return false;
}

static void on_misaligned(CPUState *unused, vaddr address, MMUAccessType access, int mode, uintptr_t host_pc)
{
    raise_at(EXCP0D_GPF, host_pc);
}

void engine_leave(enum continuation continuation)
{
    if (continuation == STOP)
        uc_emu_stop(uc);
    cpu_loop_exit(cpu);
}

static void on_syscall(uc_engine *unused, void *data)
{
    stop_reason = STOPPED_BY_SYSCALL;
    uc_emu_stop(uc);
}

static void on_exception(uc_engine *unused, uint32_t vector, void *data)
{
    stop_reason = vector;
    /* Forget this exception, or the engine takes the next one for a double fault. */
    env->old_exception = -1;
    uc_emu_stop(uc);
}

static bool never_called(void)
{
    return false;
}

static void enter_ring_3(void)
{
    const uint32_t user = DESC_G_MASK | DESC_P_MASK | DESC_S_MASK | DESC_A_MASK | USER_RING << DESC_DPL_SHIFT;

    cpu_x86_load_seg_cache(env, R_CS, USER_CS, 0, UINT32_MAX, user | DESC_CS_MASK | DESC_R_MASK | DESC_L_MASK);
    cpu_x86_load_seg_cache(env, R_SS, USER_SS, 0, UINT32_MAX, user | DESC_W_MASK | DESC_B_MASK);
    user_mode = cpu_mmu_index(env, false);
}

/* Returns NULL, or what went wrong. */
const char *engine_open(void *arena, uint64_t size, uint32_t buffer_size, bool with_stacks, const struct callbacks *given)
{
    uc_hook hook;
    uc_err error;

    callbacks = *given;
    measures_stacks = with_stacks;
    if ((error = uc_open(UC_ARCH_X86, UC_MODE_64, &uc)) ||
        (error = uc_ctl_set_tcg_buffer_size(uc, buffer_size)) ||
        (error = uc_ctl_tlb_mode(uc, UC_TLB_VIRTUAL)) ||
        (error = uc_ctl_exits_enable(uc)) ||
        (error = uc_mem_map_ptr(uc, 0, size, UC_PROT_ALL, arena)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INTR, on_exception, NULL, 1, 0)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INSN, on_syscall, NULL, 1, 0, UC_X86_INS_SYSCALL)) ||
        /* With any memory hook, the engine skips a scan of the whole TLB after each translation. The scan
           looks for fast stores to the new code's page, which we never grant. */
        (error = uc_hook_add(uc, &hook, UC_HOOK_MEM_FETCH_UNMAPPED, never_called, NULL, 1, 0)))
        return uc_strerror(error);

    cpu = uc->cpu;
    env = cpu->env_ptr;
    cpu->cc->tlb_fill = fill_tlb;
    cpu->cc->do_unaligned_access = on_misaligned;
    enter_ring_3();
    engine_parts = (struct parts){
        .registers = env->regs,
        .xmm = env->xmm_regs,
        .ymm_upper = env->ymmh_regs,
        .mxcsr = &env->mxcsr,
        .counter = COUNTER,
        .fs_base = &env->segs[R_FS].base,
        .gs_base = &env->segs[R_GS].base,
        .tlb = &env_tlb(env)->f[user_mode],
        .x87 = &env->fpstt,
        .x87_values = env->fpregs,
    };
    jumps_open(size);
    tlb_open();
    budget_variable = tcg_global_mem_new_i64(uc->tcg_ctx, uc->tcg_ctx->cpu_env, COUNTER_OFFSET, "budget");
    pins_open(uc->tcg_ctx);
    /* We stop only between blocks, so the engine need not ask whether to after every load and store. */
    uc->no_exit_request = true;
    /* Without this hook, invalid opcodes arrive like any other exception. */
    uc->stop_interrupt = NULL;
    return NULL;
}

/* The engine gathers floating-point exceptions where no instruction would find them. This puts them in the
   status registers, and returns the x87's control and status words. */
struct x87_words engine_settle_exceptions(void)
{
    env->fpus |= env->fp_status.float_exception_flags & IEEE_EXCEPTIONS;
    env->fpus &= ~(FSW_ERROR_SUMMARY | FSW_BUSY);
    if (env->fpus & ~env->fpuc & ALL_EXCEPTIONS)
        env->fpus |= FSW_ERROR_SUMMARY | FSW_BUSY;
    cpu_set_mxcsr(env, env->mxcsr | (env->sse_status.float_exception_flags & IEEE_EXCEPTIONS));
    env->fp_status.float_exception_flags = 0;
    env->sse_status.float_exception_flags = 0;
    /* `cpu_set_mxcsr` wrongly applies MXCSR's flush-to-zero to the x87. */
    env->fp_status.flush_to_zero = false;
    return (struct x87_words){ .control = env->fpuc, .status = env->fpus };
}

/* Takes everything from the state but the XMM registers and MXCSR. */
void engine_set_x87(const struct fpu_state *from)
{
    cpu_set_fpuc(env, from->control);
    env->fpstt = (from->status & FSW_TOP) >> FSW_TOP_SHIFT;
    env->fpus = from->status & ~FSW_TOP;
    env->fp_status.float_exception_flags = 0;
    env->fpop = from->opcode;
    env->fpip = from->instruction;
    env->fpdp = from->operand;
    for (int i = 0; i < 8; i++) {
        floatx80 *st = &env->fpregs[(env->fpstt + i) % 8].d;
        st->low = from->st[i][0];
        st->high = from->st[i][1];
        env->fptags[i] = !(from->tags >> i & 1);
    }
}

void engine_get_x87(struct fpu_state *to)
{
    engine_settle_exceptions();
    to->control = env->fpuc;
    to->status = (env->fpus & ~FSW_TOP) | (env->fpstt << FSW_TOP_SHIFT & FSW_TOP);
    to->opcode = env->fpop;
    to->instruction = env->fpip;
    to->operand = env->fpdp;
    to->tags = 0;
    for (int i = 0; i < 8; i++) {
        const floatx80 *st = &env->fpregs[(env->fpstt + i) % 8].d;
        to->st[i][0] = st->low;
        to->st[i][1] = st->high;
        to->tags |= !env->fptags[i] << i;
    }
}

/* Returns the six arithmetic flags. It may only be called while the guest runs. */
uint32_t engine_flags(void)
{
    return cpu_cc_compute_all(env, env->cc_op);
}

void engine_set_flags(uint32_t flags)
{
    env->cc_src = flags;
    env->cc_op = CC_OP_EFLAGS;
}

static void load(const struct context *from)
{
    memcpy(env->regs, from->regs.general, sizeof from->regs.general);
    env->eflags = from->rflags;
    env->segs[R_FS].base = from->fs_base;
    env->segs[R_GS].base = from->gs_base;
    env->mxcsr = from->fpu.mxcsr;
    engine_set_x87(&from->fpu);
    for (int i = 0; i < 16; i++) {
        memcpy(&env->xmm_regs[i], from->fpu.xmm[i], sizeof(XMMReg));
        memcpy(&env->ymmh_regs[i], from->ymm_upper[i], sizeof(XMMReg));
    }
}

static void save(struct context *to)
{
    memcpy(to->regs.general, env->regs, sizeof to->regs.general);
    to->regs.rip = env->eip;
    to->rflags = env->eflags;
    to->fs_base = env->segs[R_FS].base;
    to->gs_base = env->segs[R_GS].base;
    engine_get_x87(&to->fpu);
    to->fpu.mxcsr = env->mxcsr;
    for (int i = 0; i < 16; i++) {
        memcpy(to->fpu.xmm[i], &env->xmm_regs[i], sizeof(XMMReg));
        memcpy(to->ymm_upper[i], &env->ymmh_regs[i], sizeof(XMMReg));
    }
}

/* Returns an exception's vector, or one of the negative reasons to stop. */
int engine_run(struct context *context)
{
    blocks_collect_garbage();
    load(context);
    stop_reason = STOPPED_BY_CALLBACK;
    if (uc_emu_start(uc, context->regs.rip, 0, 0, 0) != UC_ERR_OK)
        stop_reason = ENGINE_FAILED;
    /* A fault may have cut a translation or an access short. */
    translating = NULL;
#ifdef IS_NATIVE
    escapes_access = 0;
#endif
    save(context);
    return stop_reason;
}

uint64_t engine_instruction_at(uintptr_t place)
{
    uint64_t rip = env->eip;
    uint32_t flags_operation = env->cc_op;
    uint64_t found;

    cpu_restore_state(cpu, place, false);
    found = env->eip;
    env->eip = rip;
    env->cc_op = flags_operation;
    return found;
}

/* Tells the translate callback which instruction made the access, since RIP is only kept between blocks. */
uint64_t engine_accessing_instruction(void)
{
    return engine_instruction_at(filling_for);
}
