/* Keeps the TLB in which translated code looks up every address. mod.rs and engine.c call it.

   The engine's own has one table, which it must empty whenever another process runs, at a cost that grows with
   its size. We keep a table for each of the latest spaces, and lend the engine the current one. */

#include "engine.h"
#include "qemu/bitmap.h"

#define TABLES 16
#define FEWEST_ENTRIES (1 << 10)
/* Up to here, a table grows to part even a few pages that share an entry. */
#define MANY_ENTRIES (1 << 15)
/* So many cover 16 GiB, and take 256 MiB. */
#define MOST_ENTRIES (1 << 22)
#define NO_SPACE UINT64_MAX
#define GROWTH 4
#define NO_PAGE ((target_ulong)-1)

static struct table {
    uint64_t space, last_use;
    size_t size, evictions;
    CPUTLBEntry *entries;
    /* The engine finds a frame here when a store may change code. */
    CPUIOTLBEntry *frames;
    /* These have the entries that have been filled, so that emptying costs no more than filling did. */
    uint32_t *filled;
    size_t filled_count;
    unsigned long *is_filled;
} tables[TABLES];
static struct table *current = tables;
/* This is the space that has the window. */
static uint64_t window_space = NO_SPACE;

/* The engine keeps a few evicted entries here, and swaps them back by itself. */
static CPUTLBDesc *victims(void)
{
    return &env_tlb(env)->d[user_mode];
}

static void forget_victims(void)
{
    memset(victims()->vtable, -1, sizeof victims()->vtable);
}

static void lend_current(void)
{
    CPUTLBDescFast *lent = &env_tlb(env)->f[user_mode];

    lent->mask = (current->size - 1) << CPU_TLB_ENTRY_BITS;
    lent->table = current->entries;
    victims()->iotlb = current->frames;
    forget_victims();
}

static void release(struct table *table)
{
    free(table->entries);
    free(table->frames);
    free(table->filled);
    free(table->is_filled);
}

/* Gives a table new arrays, and leaves its old ones to the caller. Without the memory, it changes nothing. */
static bool allocate(struct table *table, size_t size)
{
    struct table new = {
        .space = table->space,
        .last_use = table->last_use,
        .size = size,
        .entries = aligned_alloc(sizeof(CPUTLBEntry), size * sizeof(CPUTLBEntry)),
        .frames = calloc(size, sizeof(CPUIOTLBEntry)),
        .filled = malloc(size * sizeof(uint32_t)),
        .is_filled = calloc(BITS_TO_LONGS(size), sizeof(unsigned long)),
    };

    if (!new.entries || !new.frames || !new.filled || !new.is_filled) {
        release(&new);
        return false;
    }
    memset(new.entries, -1, size * sizeof(CPUTLBEntry));
    *table = new;
    return true;
}

static size_t index_of(const struct table *table, uint64_t page)
{
    return (page >> TARGET_PAGE_BITS) & (table->size - 1);
}

/* Every page that we remember can be read. */
static uint64_t page_in(const CPUTLBEntry *entry)
{
    return entry->addr_read == NO_PAGE ? NO_PAGE : entry->addr_read & TARGET_PAGE_MASK;
}

static void put(struct table *table, size_t index, CPUTLBEntry entry)
{
    if (!test_and_set_bit(index, table->is_filled))
        table->filled[table->filled_count++] = index;
    table->entries[index] = entry;
    if (entry.addr_code != NO_PAGE)
        table->frames[index].addr = entry.paddr - page_in(&entry);
}

static void empty(struct table *table)
{
    while (table->filled_count > 0) {
        uint32_t index = table->filled[--table->filled_count];

        memset(&table->entries[index], -1, sizeof(CPUTLBEntry));
        clear_bit(index, table->is_filled);
    }
    table->evictions = 0;
    if (table == current)
        forget_victims();
}

static void grow_if_thrashing(void)
{
    struct table old = *current;
    bool is_crowded = old.size < MANY_ENTRIES || old.filled_count > old.size / 2;

    if (old.evictions < old.size / 8 || !is_crowded || old.size == MOST_ENTRIES)
        return;
    current->evictions = 0;
    if (!allocate(current, old.size * GROWTH))
        return;
    for (size_t i = 0; i < old.filled_count; i++) {
        const CPUTLBEntry *entry = &old.entries[old.filled[i]];

        if (page_in(entry) != NO_PAGE)
            put(current, index_of(current, page_in(entry)), *entry);
    }
    release(&old);
    lend_current();
}

static void forget_victim(uint64_t page)
{
    for (CPUTLBEntry *victim = victims()->vtable; victim < victims()->vtable + CPU_VTLB_SIZE; victim++) {
        if (page_in(victim) == page)
            memset(victim, -1, sizeof *victim);
    }
}

static void evict(size_t index)
{
    size_t place = victims()->vindex++ % CPU_VTLB_SIZE;

    victims()->vtable[place] = current->entries[index];
    victims()->viotlb[place] = current->frames[index];
    current->evictions++;
}

void tlb_open(void)
{
    if (!allocate(current, FEWEST_ENTRIES))
        abort();
    /* The engine flushes and frees only tables that it has marked here, and it never fills ours. */
    env_tlb(env)->c.dirty = 0;
    lend_current();
}

/* `Grant` in the syscalls crate explains these. `allowed` has the PAGE_* bits. A watched page serves one access. */
void tlb_remember_page(uint64_t address, int allowed, uint64_t frame, uint8_t *bytes, bool is_host_frame, bool is_in_window,
                       bool is_watched)
{
    uint64_t page = address & TARGET_PAGE_MASK;
    CPUTLBEntry entry = {
        .addr_read = page,
        .addr_write = allowed & PAGE_WRITE ? page : NO_PAGE,
        .addr_code = allowed & PAGE_EXEC ? page : NO_PAGE,
        .paddr = frame,
        .addend = (uintptr_t)bytes - page,
    };
    struct guarded_pages guarded = { NO_PAGE, NO_PAGE };
    size_t index;

    /* Only a page that can be executed holds code, so only its stores need the engine's check. */
    if ((allowed & PAGE_WRITE) && (allowed & PAGE_EXEC)) {
        entry.addr_write |= TLB_NOTDIRTY;
        jumps_note_self_modifying(frame);
    }
    if (is_watched) {
        entry.addr_read |= TLB_INVALID_MASK;
        entry.addr_write |= TLB_INVALID_MASK;
    }
    if (current->space == window_space)
        window_set_page(page, is_in_window && !is_watched ? allowed : 0);
    if (!is_host_frame)
        guarded = (struct guarded_pages){ entry.addr_read, entry.addr_write };
    else if (allowed & PAGE_EXEC)
        host_frames_name_code(bytes, frame);
    memcpy(entry.dummy + GUARDED_PAGES_OFFSET, &guarded, sizeof guarded);
    grow_if_thrashing();
    forget_victim(page);
    index = index_of(current, page);
    if (page_in(&current->entries[index]) != page && page_in(&current->entries[index]) != NO_PAGE)
        evict(index);
    put(current, index, entry);
}

static bool leads_to(const CPUTLBEntry *entry, const void *host)
{
    return page_in(entry) != NO_PAGE && (uintptr_t)host - entry->addend - page_in(entry) < TARGET_PAGE_SIZE;
}

/* An access that is under way has its page in the table itself, and not among the victims. */
bool tlb_leads_to(const void *host)
{
    for (size_t i = 0; i < current->size; i++) {
        if (leads_to(&current->entries[i], host))
            return true;
    }
    return false;
}

static struct table *table_of(uint64_t space)
{
    for (struct table *table = tables; table < tables + TABLES; table++) {
        if (table->space == space && table->entries)
            return table;
    }
    return NULL;
}

/* Takes the table that has gone unused for longest, or the current one if there is no memory for another. */
static struct table *spare_table(void)
{
    struct table *oldest = tables;

    for (struct table *table = tables; table < tables + TABLES; table++) {
        if (table->last_use < oldest->last_use)
            oldest = table;
    }
    if (!oldest->entries && !allocate(oldest, FEWEST_ENTRIES))
        oldest = current;
    empty(oldest);
    return oldest;
}

void tlb_enter_space(uint64_t space)
{
    static uint64_t uses;

    env->hflags = space == window_space ? env->hflags | IN_WINDOW : env->hflags & ~IN_WINDOW;
    if (current->space == space)
        return;
    current = table_of(space) ?: spare_table();
    current->space = space;
    current->last_use = ++uses;
    lend_current();
    jumps_forget();
}

void tlb_forget_all(void)
{
    for (struct table *table = tables; table < tables + TABLES; table++)
        empty(table);
    window_forget_pages();
    cpu_tb_jmp_cache_clear(cpu);
}

void tlb_forget_space(uint64_t space)
{
    struct table *table = table_of(space);

    if (space == window_space)
        window_forget_pages();
    if (!table)
        return;
    empty(table);
    /* Its space may be gone, so it is the next to be taken. */
    table->last_use = table == current ? table->last_use : 0;
}

/* Call this between runs. */
void tlb_give_window(uint64_t space)
{
    window_forget_pages();
    window_forget_misses();
    window_space = space;
    /* Only a fill opens a page in the window. */
    tlb_forget_space(space);
    links_undo_all_far();
    jumps_forget();
}

static void forget_page(struct table *table, uint64_t page)
{
    if (page_in(&table->entries[index_of(table, page)]) == page)
        memset(&table->entries[index_of(table, page)], -1, sizeof(CPUTLBEntry));
    if (table == current)
        forget_victim(page);
}

void tlb_forget_page(uint64_t space, uint64_t page)
{
    struct table *table = current->space == space ? current : table_of(space);

    if (space == window_space)
        window_set_page(page, 0);
    if (table)
        forget_page(table, page);
}

void tlb_forget_page_everywhere(uint64_t page)
{
    if (window_space != NO_SPACE)
        window_set_page(page, 0);
    for (struct table *table = tables; table < tables + TABLES; table++) {
        if (table->entries)
            forget_page(table, page);
    }
}
