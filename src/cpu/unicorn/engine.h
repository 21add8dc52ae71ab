/* The C files here are the only code that touches Unicorn. They need its private state, for the reasons given
   in docs/architecture.md; mod.rs declares the same interface for Rust, and shared_with_c.rs lists the layouts
   and values that both sides are checked against. */

#pragma once

#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "tcg/tcg.h"
#include "uc_priv.h"

/* Translated code updates this as it goes. `Counter` in mod.rs explains the fields. */
struct counter {
    int64_t budget;
    uint32_t running;
    uint64_t stack_floor, last_stack_pointer, stack_travel;
};

/* The counter lies in the memory-type registers, which only ring 0 can use and translated code reaches cheaply. Its
   place matters: at offset 0xc80 of the state, programs that call much took twice as long on Zen 5. */
#define COUNTER_OFFSET offsetof(CPUX86State, mtrr_fixed)
#define COUNTER ((struct counter *)env->mtrr_fixed)
_Static_assert(sizeof(struct counter) <= sizeof(((CPUX86State *)0)->mtrr_fixed), "room for the counter");

/* A counter's `running` has the low bits of the block's address, and from this bit up its instructions. */
#define RUNNING_INSTRUCTIONS_SHIFT 16

/* This is `BlockSummary` in blocks.rs. Translated code passes it as one 64-bit constant. */
union summary {
    struct {
        uint16_t instructions, traits;
        uint32_t stack_dip;
    };
    uint64_t bits;
};

/* The engine would also end a block when its translation grows large, which depends on the host. Where blocks
   end decides where threads take turns, so ours never get that far. */
#define LONGEST_BLOCK 64

/* This says what to do for one instruction. `Step` and `StepTraits` in blocks.rs explain it. */
struct step {
    void *entry;
    const void *operation;
    uint64_t target;
    uint8_t length, traits;
    bool reports_stores;
};
enum {
    ENDS_BEFORE = 1,
    ENDS_AFTER = 2,
    ENGINE_RUNS_IT = 4,
    WRITES_FLAGS = 8,
    WRITES_REGISTERS = 16,
    ALIGNED = 32,
    ONLY_VECTORS = 64,
    CHECKPOINT = 128,
};

/* This is `StoreSite` in tracing.rs. Translated code passes it as one 64-bit constant. */
union store_site {
    struct {
        uint64_t address : 48, instructions_left : 8, size : 8;
    };
    uint64_t bits;
};

/* This says where the guest goes after a callback, as `Continuation` in mod.rs does. */
enum continuation { GO_ON, GO_TO_RIP, STOP };

/* `Callbacks` in mod.rs says what each of these does. */
struct callbacks {
    bool (*begin_block)(uint64_t address, bool is_partial, bool buffer_was_flushed);
    struct step (*plan_step)(uint64_t address);
    union summary (*end_block)(void);
    enum continuation (*enter_block)(uint64_t address, union summary summary);
    bool (*translate)(uint64_t address, uint32_t size, int access);
    bool (*checkpoint)(uint64_t address);
    void (*stored)(uint64_t address, uint64_t value, union store_site site);
};

/* In these states of the CPU, the engine has work of its own to do after each instruction. */
#define STEPPING_FLAGS (HF_TF_MASK | HF_RF_MASK | HF_INHIBIT_IRQ_MASK)

/* The CPU has this flag, which the engine does not know, while it runs the space that has the window. So that space has
   translations of its own. */
#define IN_WINDOW (1 << 30)
/* A translation has this among its `cflags`, which the engine does not know either, if a store could change its code. */
#define MAY_BE_REWRITTEN (CF_PARALLEL << 1)

/* The engine's translations call this to go on at RIP. */
void *helper_lookup_tb_ptr(CPUX86State *env);

/* There is one engine per process, so its state is global. */
#pragma GCC visibility push(hidden)
extern uc_engine *uc;
extern CPUState *cpu;
extern CPUX86State *env;
extern struct callbacks callbacks;
extern bool measures_stacks;
/* This is the engine's index for the TLB of ring 3. */
extern int user_mode;
/* This is the counter's budget, as a variable that translated code may keep in a register. */
extern TCGv_i64 budget_variable;

/* Leaves translated code, and with STOP the engine too. RIP must have been set. */
void QEMU_NORETURN engine_leave(enum continuation continuation);

/* These are the reasons to stop, other than an exception's vector. */
enum { STOPPED_BY_CALLBACK = -1, STOPPED_BY_SYSCALL = -2, STOPPED_BY_LOST_PAGE = -3, ENGINE_FAILED = -4 };
extern int stop_reason;

/* Finds the guest's instruction whose translated code ends at or holds `place`. */
uint64_t engine_instruction_at(uintptr_t place);
/* Drops the translations of some bytes in one frame. */
void engine_forget_code(uint64_t offset, uint64_t length);

/* In blocks.c. Drops all translations if most of them are out of date. */
void blocks_collect_garbage(void);
/* This is the translation that is being made, or NULL. */
extern const TranslationBlock *translating;

/* In tlb.c. mod.rs declares the rest. */
void tlb_open(void);
void tlb_forget_all(void);
/* Says whether some page of the current space leads to a host's address. */
bool tlb_leads_to(const void *host);

/* Guards compare with these, which lie in the unused end of a TLB entry. They repeat its `addr_read` and `addr_write`,
   except that they never match a host frame: a fault in a guarded access would find the registers out of date. */
struct guarded_pages {
    target_ulong read, write;
};
#define GUARDED_PAGES_OFFSET (sizeof(CPUTLBEntry) - sizeof(struct guarded_pages))
_Static_assert(GUARDED_PAGES_OFFSET >= offsetof(CPUTLBEntry, addend) + sizeof(uintptr_t), "room in a TLB entry");

/* In host_frames.c. Call before the engine may run code at `host`, which stands for the frame at that offset. */
void host_frames_name_code(uint8_t *host, uint64_t frame_offset);

/* A detour is the rest of a block, from an instruction whose guard has failed; see lookups.c. Its translation has
   this flag, which the engine itself never sets here, and its key has its instructions above its address. */
#define DETOUR CF_LAST_IO
#define DETOUR_LENGTH_SHIFT 56

/* The rest is the cache of jump targets, in jumps.c. */
#define JUMP_SLOT_BITS 14
#define JUMP_SLOTS (1 << JUMP_SLOT_BITS)
/* A slot's number is the highest bits of the product of this and the address, in 32 bits. */
#define JUMP_MULTIPLIER 0x9e3779b1u
struct jump {
    uint64_t address;
    void *code;
};
extern struct jump jumps[JUMP_SLOTS];

void jumps_open(uint64_t arena_size);
void jumps_forget(void);
void jumps_note_self_modifying(uint64_t frame_offset);
/* Translated code calls this for a target that is not in its slot. It returns the target's host code. */
void *jumps_find_rip(void);
/* This does the same for a detour, given its key. */
void *jumps_find_detour(uint64_t key);
/* Finds or makes the translation that has these `cflags`. */
TranslationBlock *jumps_translation(uint64_t address, uint32_t cflags);
bool jumps_may_be_cached(const TranslationBlock *block);
#pragma GCC visibility pop

/* Packs a block as `RunningBlock` in blocks.rs does. */
static inline uint32_t as_running(uint64_t address, int instructions)
{
    return (uint16_t)address | instructions << RUNNING_INSTRUCTIONS_SHIFT;
}

static inline bool is_guest_access(const TCGOp *op)
{
    return op->opc >= INDEX_op_qemu_ld_i32 && op->opc <= INDEX_op_qemu_st_i64;
}

/* The last argument of a guest access has this bit if it goes through the window, and from the next bit up its block's
   `running`. The engine reads only the bits below. */
#define THROUGH_WINDOW (1ull << 32)
#define ACCESS_RUNNING_SHIFT 33

#ifdef IS_NATIVE
#include "native/native.h"
#else
#include "foreign.h"
#endif
