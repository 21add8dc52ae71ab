/* The only code that touches Unicorn. It needs the engine's private state, for the reasons given in
   docs/architecture.md; engine.rs declares the same interface for Rust. */

#include "qemu/osdep.h"
#include "cpu.h"
#include "accel/tcg/translate-all.h"
#include "exec/exec-all.h"
#include "tcg/tcg.h"
#include "uc_priv.h"

/* Laid out as `Context` and `FpuState` in the syscalls crate. */
struct fpu_state {
    uint16_t control, status, tags, opcode;
    uint64_t instruction, operand;
    uint32_t mxcsr, mxcsr_mask;
    uint64_t st[8][2], xmm[16][2], reserved[12];
};

struct context {
    uint64_t regs[16], rip, rflags, fs_base, gs_base;
    struct fpu_state fpu;
};

_Static_assert(sizeof(struct fpu_state) == 512, "the fxsave area");
_Static_assert(offsetof(CPUX86State, eip) == 16 * sizeof(uint64_t), "`Registers` overlays the CPU state");

struct callbacks {
    /* Runs before each block, with the value that `new_block` gave for it. */
    void (*block)(uc_engine *uc, uint64_t address, uint32_t size, void *record);
    /* Gives the record for the next translation, and is told whether the last one was cut short. */
    void *(*new_block)(bool last_was_partial);
    /* Gives a frame's offset with the PAGE_* bits that it allows, or 0 for a page fault. */
    uint64_t (*translate)(uint64_t address, int access);
    void (*cpuid)(void);
    void (*rdtsc)(bool with_processor_id);
};

enum { STOPPED_BY_CALLBACK = -1, STOPPED_BY_SYSCALL = -2, ENGINE_FAILED = -3 };

/* 64K entries cover 256 MiB, and take 5 MiB that each flush must clear. */
#define LARGEST_TLB (1 << 16)

/* There is one engine per process. */
static uc_engine *uc;
static CPUState *cpu;
static CPUX86State *env;
static struct callbacks callbacks;
static uc_add_inline_hook_t add_hook_call;
static int stop_reason;
static size_t fills_since_flush;

void engine_forget_pages(void)
{
    fills_since_flush = 0;
    tlb_flush(cpu);
}

void engine_forget_page(uint64_t address)
{
    tlb_flush_page(cpu, address);
}

void engine_forget_code(uint64_t offset, uint64_t length)
{
    tb_invalidate_phys_range(uc, offset, offset + length);
}

/* The engine resizes its TLB only at a flush, so a program that never unmaps would thrash 256 entries. */
static void grow_tlb_if_thrashing(int mode)
{
    size_t entries = (env_tlb(env)->f[mode].mask >> CPU_TLB_ENTRY_BITS) + 1;

    if (++fills_since_flush > entries && entries < LARGEST_TLB) {
        env_tlb(env)->d[mode].window_max_entries = entries;
        engine_forget_pages();
    }
}

/* Stands in for the virtual TLB's fill, which looks up the guest's state on every miss. */
static bool fill_tlb(CPUState *unused, vaddr address, int size, MMUAccessType access, int mode, bool probe,
                     uintptr_t host_pc)
{
    uint64_t grant = callbacks.translate(address, access);

    if (grant == 0) {
        if (probe)
            return false;
        cpu->exception_index = EXCP0E_PAGE;
        env->exception_is_int = 0;
        cpu_loop_exit_restore(cpu, host_pc);
    }
    grow_tlb_if_thrashing(mode);
    tlb_set_page(cpu, address & TARGET_PAGE_MASK, grant & TARGET_PAGE_MASK, grant & PAGE_BITS, mode,
                 TARGET_PAGE_SIZE);
    /* A page that cannot be executed holds no code, so its stores need no check. */
    if (!(grant & PAGE_EXEC))
        tlb_set_dirty(cpu, address);
    return true;
}

/* The hook's argument is a constant in each translation. Changing it after every one gives each block a
   record of its own, with no lookup at run time. */
static void on_translation(struct uc_struct *unused, struct hook *hook, void **arguments, int count)
{
    add_hook_call(uc, hook, arguments, count);
    hook->user_data = callbacks.new_block(uc->tcg_ctx->tb_cflags & CF_COUNT_MASK);
}

static void on_syscall(uc_engine *unused, void *data)
{
    stop_reason = STOPPED_BY_SYSCALL;
    uc_emu_stop(uc);
}

static void on_exception(uc_engine *unused, uint32_t vector, void *data)
{
    stop_reason = vector;
    /* Or the next exception would count as a double fault. */
    env->old_exception = -1;
    uc_emu_stop(uc);
}

/* These return 1 to say that the instruction has been done. */
static int on_cpuid(uc_engine *unused, void *data)
{
    callbacks.cpuid();
    return 1;
}

static int on_rdtsc(uc_engine *unused, void *with_processor_id)
{
    callbacks.rdtsc(with_processor_id != NULL);
    return 1;
}

static bool never_called(void)
{
    return false;
}

static void enter_ring_3(void)
{
    const uint32_t user = DESC_G_MASK | DESC_P_MASK | DESC_S_MASK | DESC_A_MASK | 3 << DESC_DPL_SHIFT;

    cpu_x86_load_seg_cache(env, R_CS, 0x33, 0, UINT32_MAX, user | DESC_CS_MASK | DESC_R_MASK | DESC_L_MASK);
    cpu_x86_load_seg_cache(env, R_SS, 0x2b, 0, UINT32_MAX, user | DESC_W_MASK | DESC_B_MASK);
    /* Our CPUID offers no XSAVE. */
    cpu_x86_update_cr4(env, env->cr[4] & ~CR4_OSXSAVE_MASK);
}

/* Returns NULL, or what went wrong. */
const char *engine_open(void *arena, uint64_t size, const struct callbacks *given)
{
    uc_hook hook;
    uc_err error;

    callbacks = *given;
    if ((error = uc_open(UC_ARCH_X86, UC_MODE_64, &uc)) ||
        (error = uc_ctl_tlb_mode(uc, UC_TLB_VIRTUAL)) ||
        (error = uc_ctl_exits_enable(uc)) ||
        (error = uc_mem_map_ptr(uc, 0, size, UC_PROT_ALL, arena)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_BLOCK, callbacks.block, callbacks.new_block(false), 1, 0)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INTR, on_exception, NULL, 1, 0)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INSN, on_syscall, NULL, 1, 0, UC_X86_INS_SYSCALL)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INSN, on_cpuid, NULL, 1, 0, UC_X86_INS_CPUID)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INSN, on_rdtsc, NULL, 1, 0, UC_X86_INS_RDTSC)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_INSN, on_rdtsc, &hook, 1, 0, UC_X86_INS_RDTSCP)) ||
        /* With any memory hook, the engine skips a scan of the whole TLB after each translation. The scan
           looks for fast stores to the new code's page, which we never grant. */
        (error = uc_hook_add(uc, &hook, UC_HOOK_MEM_FETCH_UNMAPPED, never_called, NULL, 1, 0)))
        return uc_strerror(error);

    cpu = uc->cpu;
    env = cpu->env_ptr;
    cpu->cc->tlb_fill = fill_tlb;
    add_hook_call = uc->add_inline_hook;
    uc->add_inline_hook = on_translation;
    /* No call after every load and store to see whether to stop: we stop only between blocks. */
    uc->no_exit_request = true;
    /* Invalid opcodes then arrive like any other exception. */
    uc->stop_interrupt = NULL;
    enter_ring_3();
    return NULL;
}

static void load(const struct context *from)
{
    const struct fpu_state *fpu = &from->fpu;

    memcpy(env->regs, from->regs, sizeof from->regs);
    env->eflags = from->rflags;
    env->segs[R_FS].base = from->fs_base;
    env->segs[R_GS].base = from->gs_base;
    cpu_set_fpuc(env, fpu->control);
    cpu_set_mxcsr(env, fpu->mxcsr);
    env->fpstt = fpu->status >> 11 & 7;
    env->fpus = fpu->status & ~(7 << 11);
    env->fpop = fpu->opcode;
    env->fpip = fpu->instruction;
    env->fpdp = fpu->operand;
    for (int i = 0; i < 8; i++) {
        floatx80 *st = &env->fpregs[(env->fpstt + i) % 8].d;
        st->low = fpu->st[i][0];
        st->high = fpu->st[i][1];
        env->fptags[i] = !(fpu->tags >> i & 1);
    }
    for (int i = 0; i < 16; i++)
        memcpy(&env->xmm_regs[i], fpu->xmm[i], sizeof fpu->xmm[i]);
}

static void save(struct context *to)
{
    struct fpu_state *fpu = &to->fpu;

    memcpy(to->regs, env->regs, sizeof to->regs);
    to->rip = env->eip;
    to->rflags = env->eflags;
    to->fs_base = env->segs[R_FS].base;
    to->gs_base = env->segs[R_GS].base;
    fpu->control = env->fpuc;
    fpu->mxcsr = env->mxcsr;
    fpu->status = (env->fpus & ~(7 << 11)) | (env->fpstt & 7) << 11;
    fpu->opcode = env->fpop;
    fpu->instruction = env->fpip;
    fpu->operand = env->fpdp;
    fpu->tags = 0;
    for (int i = 0; i < 8; i++) {
        const floatx80 *st = &env->fpregs[(env->fpstt + i) % 8].d;
        fpu->st[i][0] = st->low;
        fpu->st[i][1] = st->high;
        fpu->tags |= !env->fptags[i] << i;
    }
    for (int i = 0; i < 16; i++)
        memcpy(fpu->xmm[i], &env->xmm_regs[i], sizeof fpu->xmm[i]);
}

/* Returns an exception's vector, or one of the negative reasons above. */
int engine_run(struct context *context)
{
    load(context);
    stop_reason = STOPPED_BY_CALLBACK;
    if (uc_emu_start(uc, context->rip, 0, 0, 0) != UC_ERR_OK)
        stop_reason = ENGINE_FAILED;
    save(context);
    return stop_reason;
}

/* The live registers. In the block callback, RIP is the block's address. */
void *engine_registers(void)
{
    return env->regs;
}

/* For the block callback: do not run this block, but go on at RIP. */
void engine_skip_block(void)
{
    uc->skip_sync_pc_on_exit = true;
    cpu->icount_decr_ptr->u16.high = -1;
}

/* Makes the next block end after this many instructions. */
void engine_cut_next_block(uint32_t instructions)
{
    cpu->cflags_next_tb = instructions;
}

/* For the block callback: return from `engine_run` before this block. */
void engine_stop(void)
{
    engine_skip_block();
    uc_emu_stop(uc);
}
