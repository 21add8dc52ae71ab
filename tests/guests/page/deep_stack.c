// Allocates nothing, and needs about 4 MB of stack.
static int descend(int depth) {
    volatile char room[2000] = {1};
    return depth == 0 ? 0 : descend(depth - 1) + room[0];
}

int main(void) { return descend(2000) != 2000; }
