// A thread's function has a name like a wrapper's.
#include <cstdlib>
#include <thread>

void *make_buffer() { return malloc(3000000); }

void work_with_malloc() { free(make_buffer()); }

int main() { std::thread(work_with_malloc).join(); }
