/* Has the symbols by which an interpreter is recognised, for one that the profiler cannot read. */
#include <stdlib.h>

#ifdef PYPY
void PyPyEval_EvalCode(void) {}
#else
void PyEval_EvalCode(void) {}
#endif

#ifdef VERSION
const unsigned long Py_Version = VERSION;
struct {
    char cookie[8];
    unsigned long version, is_free_threaded;
} _PyRuntime = {"xdebugpy", VERSION, FREE_THREADED};
#endif

int main(void) { return malloc(1000) == NULL; }
