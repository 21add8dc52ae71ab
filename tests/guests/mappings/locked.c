/* Runs every locked instruction in a shared mapping, and prints a checksum of what each does to memory, the registers
   and the flags that it defines. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARITHMETIC 0x8d5
#define LOGICAL 0x8c5
#define BIT_TEST 0x41
#define COUNT (sizeof values / sizeof *values)

static const uint64_t values[] = {
    0, 1, 0xf, 0x7f, 0x80, 0xff, 0x101, 0x7fff, 0x8000, 0x7fffffff, 0x80000000, 0xffffffff, 0x100000000,
    INT64_MAX, INT64_MIN, -1, 0x0123456789abcdef,
};
static uint64_t *words;

/* `index` keeps the bit tests near their operand. */
#define CHECK(instruction, defined) do { \
    uint64_t sum = 0; \
    for (int i = 0; i < COUNT * COUNT * 4; i++) { \
        uint64_t old = values[i / 4 % COUNT], b = values[i / 4 / COUNT], flags = i & 1 ? ARITHMETIC : 0; \
        uint64_t a = i & 2 ? old : b, c = ~b, d = old, index = (int8_t)b; \
        for (int word = -4; word < 4; word++) words[word] = old; \
        asm volatile("push %4; popf; " instruction "; pushf; pop %4" \
                     : "+a"(a), "+b"(b), "+c"(c), "+d"(d), "+r"(flags) : "S"(words), "D"(index) : "memory"); \
        uint64_t results[] = { a, b, c, d, flags & defined }; \
        for (int result = 0; result < 5; result++) sum = (sum ^ sum >> 29) * 1000003 + results[result]; \
        for (int word = -4; word < 4; word++) sum = (sum ^ sum >> 29) * 1000003 + words[word]; \
    } \
    printf("%s: %lx\n", instruction, sum); \
} while (0)

#define WITH_REGISTERS(name, defined) \
    CHECK("lock " name " %%bl, (%5)", defined); CHECK("lock " name " %%bh, 15(%5)", defined); \
    CHECK("lock " name " %%bx, 2(%5)", defined); CHECK("lock " name " %%ebx, 5(%5)", defined); \
    CHECK("lock " name " %%rbx, (%5)", defined); CHECK("lock " name " %%eax, (%5)", defined)
#define EACH_SIZE(name, operand, defined) \
    CHECK("lock " name "b " operand "(%5)", defined); CHECK("lock " name "w " operand "(%5)", defined); \
    CHECK("lock " name "l " operand "(%5)", defined); CHECK("lock " name "q " operand "(%5)", defined)
#define BINARY(name, defined) \
    WITH_REGISTERS(name, defined); EACH_SIZE(name, "$-2, ", defined); CHECK("lock " name "q $-70000, (%5)", defined)
#define BITS(name) \
    CHECK("lock " name " %%di, (%5)", BIT_TEST); CHECK("lock " name " %%edi, (%5)", BIT_TEST); \
    CHECK("lock " name " %%rdi, (%5)", BIT_TEST); CHECK("lock " name "l $39, (%5)", BIT_TEST)

int main(void) {
    int file = open("data", O_RDWR | O_CREAT, 0600);
    ftruncate(file, 4096);
    words = (uint64_t *)mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) + 8;
    BINARY("add", ARITHMETIC);
    BINARY("adc", ARITHMETIC);
    BINARY("sub", ARITHMETIC);
    BINARY("sbb", ARITHMETIC);
    BINARY("and", LOGICAL);
    BINARY("or", LOGICAL);
    BINARY("xor", LOGICAL);
    EACH_SIZE("inc", "", ARITHMETIC);
    EACH_SIZE("dec", "", ARITHMETIC);
    EACH_SIZE("neg", "", ARITHMETIC);
    EACH_SIZE("not", "", ARITHMETIC);
    WITH_REGISTERS("xadd", ARITHMETIC);
    WITH_REGISTERS("xchg", ARITHMETIC);
    WITH_REGISTERS("cmpxchg", ARITHMETIC);
    BITS("bts");
    BITS("btr");
    BITS("btc");
    CHECK("xchg %%ebx, (%5)", ARITHMETIC);
    CHECK("lock cmpxchg8b (%5)", ARITHMETIC);
    CHECK("lock cmpxchg16b (%5)", ARITHMETIC);
}
