/* The C files here are the only code that touches Unicorn. They need its private state, for the reasons given
   in docs/architecture.md; mod.rs declares the same interface for Rust. */

#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "tcg/tcg.h"
#include "uc_priv.h"

/* `Counter` in mod.rs. */
struct counter {
    int64_t budget;
    uint32_t running;
    uint64_t stack_floor, last_stack_pointer, stack_travel;
};

/* It lies in the AVX-512 mask registers, which the engine never uses and translated code reaches cheaply. */
#define COUNTER_OFFSET offsetof(CPUX86State, opmask_regs)
#define COUNTER ((struct counter *)env->opmask_regs)
_Static_assert(sizeof(struct counter) <= sizeof(((CPUX86State *)0)->opmask_regs), "room for the counter");

/* `Summary` in blocks.rs. It travels as one 64-bit constant. */
union summary {
    struct {
        uint16_t instructions, traits;
        uint32_t stack_dip;
    };
    uint64_t bits;
};

/* `Step` and `StepTraits` in blocks.rs. */
struct step {
    void *entry;
    const void *operation;
    uint8_t length, traits;
};
enum { ENDS_BEFORE = 1, ENDS_AFTER = 2, ENGINE_RUNS_IT = 4, WRITES_FLAGS = 8, WRITES_REGISTERS = 16, ALIGNED = 32,
       ONLY_VECTORS = 64 };

/* `Verdict` in mod.rs. */
enum verdict { GO_ON, GO_TO_RIP, STOP };

/* `Callbacks` in mod.rs, which says what each does. */
struct callbacks {
    void (*begin_block)(uint64_t address, bool is_partial, bool buffer_was_flushed);
    struct step (*plan_step)(uint64_t address);
    union summary (*end_block)(void);
    enum verdict (*enter_block)(uint64_t address, union summary summary);
    uint64_t (*translate)(uint64_t address, int access);
};

/* There is one engine per process. */
#pragma GCC visibility push(hidden)
extern uc_engine *uc;
extern CPUState *cpu;
extern CPUX86State *env;
extern struct callbacks callbacks;
extern bool measures_stacks;

/* Leaves translated code, and with STOP the engine too. RIP must have been set. */
void QEMU_NORETURN engine_leave(enum verdict verdict);

/* jumps.c */
#define JUMP_SLOTS (1 << 14)
struct jump {
    uint64_t address;
    void *code;
};
extern struct jump jumps[JUMP_SLOTS];

void jumps_open(uint64_t arena_size);
void jumps_forget(void);
void jumps_note_self_modifying(uint64_t frame_offset);
/* For a target that is not in its slot. */
void *jumps_find(CPUX86State *state);
#pragma GCC visibility pop
