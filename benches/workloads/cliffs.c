/* Work that an emulator easily makes slow: `cliffs MODE COUNT [MEBIBYTES]`. */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAITS = 50000, FLOATS = 4096 };

static float factors[FLOATS], scales[FLOATS], sums[FLOATS];

/* Adds one to words all over a large mapping, whose size is a power of two. */
static long scatter(long updates, size_t mebibytes) {
    size_t bytes = mebibytes << 20;
    long *words = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (words == MAP_FAILED) exit(1);
    size_t mask = bytes / sizeof *words - 1;
    uint64_t state = 1;
    long sum = 0;
    for (long i = 0; i < updates; i++) {
        state = state * 6364136223846793005u + 1;
        sum += words[state >> 20 & mask]++;
    }
    return sum;
}

static long scatter_in_two_processes(long updates, size_t mebibytes) {
    pid_t child = fork();
    long sum = scatter(updates, mebibytes);
    if (child == 0) _exit(0);
    wait(NULL);
    return sum;
}

/* Waits again and again on many descriptors, of which one is ready. */
static long wait_on_many(long descriptors) {
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    int last = -1;
    for (long i = 0; i < descriptors; i++) {
        last = eventfd(0, 0);
        if (epoll_ctl(poller, EPOLL_CTL_ADD, last, &event)) exit(1);
    }
    eventfd_write(last, 1);
    long ready = 0;
    for (int i = 0; i < WAITS; i++) ready += epoll_wait(poller, &event, 1, -1);
    return ready;
}

static long stat_a_deep_path(long times) {
    struct stat status;
    for (long i = 0; i < times; i++)
        if (stat("/usr/include/x86_64-linux-gnu/bits/types/FILE.h", &status)) exit(1);
    return times;
}

static long multiply_add_sse(long rounds) {
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < FLOATS; i += 4) {
            __m128 product = _mm_mul_ps(_mm_loadu_ps(factors + i), _mm_loadu_ps(scales + i));
            _mm_storeu_ps(sums + i, _mm_add_ps(product, _mm_loadu_ps(sums + i)));
        }
    return sums[9];
}

__attribute__((target("avx2"))) static long multiply_add_avx(long rounds) {
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < FLOATS; i += 8) {
            __m256 product = _mm256_mul_ps(_mm256_loadu_ps(factors + i), _mm256_loadu_ps(scales + i));
            _mm256_storeu_ps(sums + i, _mm256_add_ps(product, _mm256_loadu_ps(sums + i)));
        }
    return sums[9];
}

__attribute__((target("avx2"))) static long mix_integers(long rounds) {
    __m256i state = _mm256_set1_epi8(1);
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < FLOATS; i += 8) {
            __m256i input = _mm256_loadu_si256((void *)(factors + i));
            __m256i mixed = _mm256_xor_si256(_mm256_slli_epi32(state, 1), input);
            state = _mm256_add_epi32(_mm256_shuffle_epi8(input, state), mixed);
        }
    return _mm256_extract_epi32(state, 0);
}

static long iterate_on_x87(long steps) {
    long double x = .1, sum = 0;
    for (long i = 0; i < steps; i++) {
        x = x * 3.7L * (1 - x);
        sum += x / (x + 1);
    }
    return sum;
}

static long iterate_rounding_up(long steps) {
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    double x = .1, sum = 0;
    for (long i = 0; i < steps; i++) {
        x = x * 3.7 * (1 - x);
        sum += sqrt(x) / (x + 1);
    }
    return sum;
}

/* Writes `mov $i, %eax; ret` to one place again and again, and calls it. */
static long rewrite_code(long times) {
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    for (int i = 0; i < times; i++) {
        code[0] = 0xb8;
        memcpy(code + 1, &i, sizeof i);
        code[5] = 0xc3;
        sum += ((int (*)(void))code)();
    }
    return sum;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mode = argv[1];
    long count = atol(argv[2]);
    size_t mebibytes = argc > 3 ? atol(argv[3]) : 1;
    for (int i = 0; i < FLOATS; i++) {
        factors[i] = 1.1f + i * .001f;
        scales[i] = .37f;
    }
    long result;
    if (!strcmp(mode, "random")) result = scatter(count, mebibytes);
    else if (!strcmp(mode, "twoprocs")) result = scatter_in_two_processes(count, mebibytes);
    else if (!strcmp(mode, "epoll")) result = wait_on_many(count);
    else if (!strcmp(mode, "stat")) result = stat_a_deep_path(count);
    else if (!strcmp(mode, "sse")) result = multiply_add_sse(count);
    else if (!strcmp(mode, "avx")) result = multiply_add_avx(count);
    else if (!strcmp(mode, "avx2int")) result = mix_integers(count);
    else if (!strcmp(mode, "x87")) result = iterate_on_x87(count);
    else if (!strcmp(mode, "roundup")) result = iterate_rounding_up(count);
    else if (!strcmp(mode, "rewrite")) result = rewrite_code(count);
    else return 2;
    printf("%ld\n", result);
}
