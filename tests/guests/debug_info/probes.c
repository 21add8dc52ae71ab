/* With -fstack-clash-protection, a loop touches each page of the large frame. */

__attribute__((noinline)) void large_frame(void) {
    char buffer[1 << 20];
    __asm__ volatile("" : : "r"(buffer) : "memory");
}

__attribute__((noinline)) void between(void) {
    large_frame();
    __asm__ volatile("");
}

int main(void) { between(); }
