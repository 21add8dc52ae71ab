/* The only code that touches Unicorn. It needs the engine's private state, for the reasons given in
   docs/architecture.md; engine.rs declares the same interface for Rust. */

#include "qemu/osdep.h"
#include "cpu.h"
#include "accel/tcg/translate-all.h"
#include "exec/exec-all.h"
#include "exec/tb-hash.h"
#include "tcg/tcg.h"
#include "uc_priv.h"

/* Some of the functions that translated code calls, which the headers do not declare. */
void helper_check_exit_request_x86_64(void *uc, uint32_t in_delay_slot);
void *helper_lookup_tb_ptr(CPUX86State *env);
uint64_t helper_cc_compute_all(uint64_t result, uint64_t source, uint64_t second_source, int operation);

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

/* The start of `Block` in blocks.rs. */
struct record {
    uint32_t cost, stack_dip;
};

/* `Counter` in engine.rs. */
struct counter {
    int64_t budget;
    const struct record *running;
    uint64_t stack_floor, last_stack_pointer, stack_travel;
} engine_counter;

/* `Verdict` in engine.rs. */
enum verdict { RUN_BLOCK, GO_TO_RIP, STOP };

struct callbacks {
    /* Decides on a block that costs more than the budget has left. */
    enum verdict (*unusual_block)(uint64_t address, uint32_t size, const void *record);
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
static struct hook *block_hook;
static int stop_reason;
static size_t fills_since_flush;
static uintptr_t filling_for;

/* Where recent returns and indirect jumps led. The engine's own cache has a quarter of the entries, and
   reaches the answer through three dependent loads. */
#define JUMP_SLOTS (1 << 14)
static struct jump {
    uint64_t address;
    uint32_t code_offset;
    uint32_t epoch;
} jumps[JUMP_SLOTS];
static uint32_t jump_epoch = 1;
static uint8_t *code_buffer;
/* A bit for each frame whose translations the engine may drop by itself, on a store. Jumps there are not
   cached, since we would not hear of it. */
static unsigned long *self_modifying;

static void forget_jumps(void)
{
    if (++jump_epoch == 0) {
        memset(jumps, 0, sizeof jumps);
        jump_epoch = 1;
    }
}

static bool may_change(tb_page_addr_t frame)
{
    return frame != -1 && test_bit(frame >> TARGET_PAGE_BITS, self_modifying);
}

static __attribute__((noinline)) void *find_jump_slowly(struct jump *slot)
{
    uint8_t *code = helper_lookup_tb_ptr(env);
    TranslationBlock *block = cpu->tb_jmp_cache[tb_jmp_cache_hash_func(uc, env->eip)];

    if (block && block->tc.ptr == code && !(block->flags & (HF_TF_MASK | HF_RF_MASK | HF_INHIBIT_IRQ_MASK)) &&
        !may_change(block->page_addr[0]) && !may_change(block->page_addr[1]))
        *slot = (struct jump){ env->eip, code - code_buffer, jump_epoch };
    return code;
}

static void *find_jump(CPUX86State *state)
{
    uint64_t address = state->eip;
    struct jump *slot = &jumps[(address ^ address >> 14) % JUMP_SLOTS];

    if (likely(slot->address == address && slot->epoch == jump_epoch))
        return code_buffer + slot->code_offset;
    return find_jump_slowly(slot);
}

static void flush_tlb(void)
{
    fills_since_flush = 0;
    tlb_flush(cpu);
}

void engine_forget_pages(bool some_held_code)
{
    flush_tlb();
    if (some_held_code)
        forget_jumps();
}

void engine_forget_data_page(uint64_t address)
{
    tlb_flush_page(cpu, address);
}

void engine_forget_code(uint64_t offset, uint64_t length)
{
    tb_invalidate_phys_range(uc, offset, offset + length);
    forget_jumps();
}

/* The engine resizes its TLB only at a flush, so a program that never unmaps would thrash 256 entries. */
static void grow_tlb_if_thrashing(int mode)
{
    size_t entries = (env_tlb(env)->f[mode].mask >> CPU_TLB_ENTRY_BITS) + 1;

    if (++fills_since_flush > entries && entries < LARGEST_TLB) {
        env_tlb(env)->d[mode].window_max_entries = entries;
        flush_tlb();
    }
}

/* Stands in for the virtual TLB's fill, which looks up the guest's state on every miss. */
static bool fill_tlb(CPUState *unused, vaddr address, int size, MMUAccessType access, int mode, bool probe,
                     uintptr_t host_pc)
{
    uint64_t grant;

    filling_for = host_pc;
    grant = callbacks.translate(address, access);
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
    else if (grant & PAGE_WRITE && !test_and_set_bit(grant >> TARGET_PAGE_BITS, self_modifying))
        forget_jumps();
    return true;
}

static __attribute__((noinline)) void on_unusual_block(uint64_t address, uint32_t size, const void *record)
{
    enum verdict verdict = callbacks.unusual_block(address, size, record);

    if (verdict == STOP)
        uc_emu_stop(uc);
    if (verdict != RUN_BLOCK)
        cpu_loop_exit(cpu);
}

/* The one block hook, and the hottest function in the program. */
static inline void on_block(uc_engine *unused, uint64_t address, uint32_t size, const struct record *record)
{
    int64_t left = engine_counter.budget - record->cost;

    if (unlikely(left < 0))
        return on_unusual_block(address, size, record);
    engine_counter.budget = left;
    engine_counter.running = record;
}

/* Takes its place when stacks are measured. */
static void on_block_with_stack(uc_engine *unused, uint64_t address, uint32_t size, const struct record *record)
{
    uint64_t pointer = env->regs[R_ESP];

    if (unlikely(pointer - record->stack_dip < engine_counter.stack_floor))
        return on_unusual_block(address, size, record);
    if (unlikely(pointer != engine_counter.last_stack_pointer)) {
        engine_counter.stack_travel += llabs((int64_t)(pointer - engine_counter.last_stack_pointer));
        engine_counter.last_stack_pointer = pointer;
    }
    on_block(unused, address, size, record);
}

/* Runs when a block has been decoded, before the engine compiles it. The engine has no hook for that
   moment, but it looks the block up in a table of the block hook's, whose hash function this is. */
static guint on_translation(gconstpointer unused)
{
    static unsigned buffer_flushes;
    TCGContext *translator = uc->tcg_ctx;
    TCGOp *op, *next, *instruction = NULL;

    QTAILQ_FOREACH_SAFE(op, &translator->ops, link, next) {
        /* Followed until its first access to memory. */
        if (op->opc == INDEX_op_insn_start)
            instruction = op;
        else if (op->opc >= INDEX_op_qemu_ld_i32 && op->opc <= INDEX_op_qemu_st_i64)
            instruction = NULL;
        if (op->opc != INDEX_op_call)
            continue;
        TCGArg *callee = &op->args[TCGOP_CALLO(op) + TCGOP_CALLI(op)];
        /* The block hook stops the engine by itself. */
        if (*callee == (TCGArg)helper_check_exit_request_x86_64)
            tcg_op_remove(translator, op);
        else if (*callee == (TCGArg)helper_lookup_tb_ptr)
            *callee = (TCGArg)find_jump;
        /* `setcc` works the flags out and then stores. A fault in the store must find them worked out, or
           it would work them out again from what is no longer there. */
        else if (*callee == (TCGArg)helper_cc_compute_all && instruction)
            tcg_set_insn_start_param(instruction, 1, CC_OP_EFLAGS);
    }
    /* The hook's argument is a constant in each translation. A new one for the next gives every block a
       record of its own, with no lookup at run time. */
    block_hook->user_data = callbacks.new_block(translator->tb_cflags & CF_COUNT_MASK);
    if (buffer_flushes != translator->tb_ctx.tb_flush_count) {
        buffer_flushes = translator->tb_ctx.tb_flush_count;
        forget_jumps();
    }
    return 0;
}

static gboolean always_equal(gconstpointer first, gconstpointer second)
{
    return true;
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
const char *engine_open(void *arena, uint64_t size, bool measures_stacks, const struct callbacks *given)
{
    uc_hook hook;
    uc_err error;

    callbacks = *given;
    if ((error = uc_open(UC_ARCH_X86, UC_MODE_64, &uc)) ||
        (error = uc_ctl_tlb_mode(uc, UC_TLB_VIRTUAL)) ||
        (error = uc_ctl_exits_enable(uc)) ||
        (error = uc_mem_map_ptr(uc, 0, size, UC_PROT_ALL, arena)) ||
        (error = uc_hook_add(uc, &hook, UC_HOOK_BLOCK, measures_stacks ? on_block_with_stack : on_block, NULL, 1, 0)) ||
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
    code_buffer = uc->tcg_ctx->code_gen_buffer;
    self_modifying = g_new0(unsigned long, BITS_TO_LONGS(size >> TARGET_PAGE_BITS));
    /* With one entry that equals everything, the table never grows. Adding it makes the first record. */
    block_hook = uc->hook[UC_HOOK_BLOCK_IDX].head->data;
    block_hook->hooked_regions = g_hash_table_new(on_translation, always_equal);
    QTAILQ_INIT(&uc->tcg_ctx->ops);
    g_hash_table_insert(block_hook->hooked_regions, block_hook, block_hook);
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

/* For the translate callback: the instruction that made the access. RIP is only kept between blocks. */
uint64_t engine_accessing_instruction(void)
{
    uint64_t rip = env->eip, found;
    uint32_t flags_operation = env->cc_op;

    cpu_restore_state(cpu, filling_for, false);
    found = env->eip;
    env->eip = rip;
    env->cc_op = flags_operation;
    return found;
}

/* Makes the next block end after this many instructions. */
void engine_cut_next_block(uint32_t instructions)
{
    cpu->cflags_next_tb = instructions;
}
