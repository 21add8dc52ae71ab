/* What the files here share. They make translated code faster on an x86-64 Linux host, and are built for no other.
   docs/architecture.md has the reasons. */

#pragma GCC visibility push(hidden)

/* These live in the host's callee-saved registers while translated code runs, and in the CPU's state otherwise. */
static const struct pin {
    TCGReg host;
    size_t offset;
} pins[] = {
    { TCG_REG_RBX, offsetof(CPUX86State, regs[R_EAX]) }, { TCG_REG_R12, COUNTER_OFFSET },
    { TCG_REG_R13, offsetof(CPUX86State, regs[R_EBX]) }, { TCG_REG_R14, offsetof(CPUX86State, regs[R_EDX]) },
    { TCG_REG_R15, offsetof(CPUX86State, regs[R_ESP]) },
};

/* In code_generator.c. Call it once the engine has its variables. */
void pins_open(TCGContext *s);

/* The window has a *limit* for each page, and for reading and for writing. An access of up to eight bytes may go straight
   to its own address if that is below the limit of its page. Addresses that differ only above bit 47 share a limit,
   and the higher ones are above it. */
#define ADDRESS_BITS 47
#define PAGE_NUMBER_BITS (ADDRESS_BITS - TARGET_PAGE_BITS)
#define WIDEST_ACCESS 8
/* In window.c. The limits for writing follow those for reading, and GS points to those. */
extern uint64_t *window_limits;

/* Says whether the host has room for the limits. */
bool window_open(void);
/* `allowed` has the PAGE_* bits, or is 0 for a page that is not in the window. */
void window_set_page(uint64_t page, int allowed);
void window_forget_pages(void);
/* Another program may have other code at the same addresses. */
void window_forget_misses(void);
/* The access that ends at `place` in translated code has found `address` in the TLB, but not in the window. */
void window_note_miss(uint64_t address, uintptr_t place);
/* Says whether the instruction at this address mostly finds its data in the window. */
bool window_suits(uint64_t instruction);

/* An *escape* is a call out of translated code, with one of these after it in place of further code. */
enum escape_kind {
    /* The access could not go straight to the host's memory. */
    ESCAPE_LOAD,
    ESCAPE_STORE,
    /* A jump to a known address, within its page or beyond, has not been linked. */
    ESCAPE_NEAR_JUMP,
    ESCAPE_FAR_JUMP,
    /* The cache of jump targets lacks RIP. */
    ESCAPE_TO_RIP,
    ESCAPE_DETOUR,
    ESCAPE_END_OF_TURN,
};

struct __attribute__((packed)) escape {
    uint8_t kind;
    /* So far before this record lies the end of the access, or of the jump that led here. */
    uint16_t distance;
    union __attribute__((packed)) {
        /* For a detour, this is its key. */
        uint64_t address;
        struct __attribute__((packed)) {
            /* It is 0 if the counter has it already. */
            uint32_t running;
            uint8_t operation, value_register, address_register, is_wide;
        };
    };
};

/* An `exit_tb` op with this argument is an escape. Its further arguments are these. */
#define ESCAPE_MARK 1
enum { ESCAPE_KIND = 1, ESCAPE_ADDRESS, ESCAPE_LABEL };

/* A `qemu_st_i64` op with this for its last argument stores nothing, but is a guard. A further argument points to this. */
#define GUARD_MARK (1ull << 63)
struct window_guard {
    /* The group's first and last accesses start so far from the op's address. */
    int first, last;
    bool writes;
    TCGLabel *detour;
};

/* A `goto_ptr` op takes the guest's address, and not the host's. It looks into the cache of jump targets itself. */

/* The host's registers during an escape, by their numbers. Translated code goes on at `next`. */
struct escape_frame {
    uint64_t registers[16];
    void *next;
};

/* In escapes.c. While an access is being served, `escapes_access` is the place after it. */
void escapes_serve(struct escape_frame *frame);
extern uintptr_t escapes_access;

/* In links.c. */
void links_make(struct escape *jump, const TranslationBlock *target);
/* These two take the offset of a frame that holds the links' targets. */
void links_undo(uint64_t frame_offset);
void links_undo_far(uint64_t frame_offset);
void links_undo_all_far(void);
/* Call this when the engine has emptied its buffer. */
void links_drop_all(void);

#pragma GCC visibility pop
