/* Its peak comes after Python has ended, and lasts through a handler that allocates. */
#include <Python.h>

static void say_goodbye(void) {
    for (int i = 0; i < 100; i++)
        free(strdup("goodbye"));
}

int main(void) {
    atexit(say_goodbye);
    Py_Initialize();
    Py_Finalize();
    char *table = malloc(20000000);
    memset(table, 1, 20000000);
    for (int i = 0; i < 100; i++)
        free(strdup("work"));
    /* A later moment is taken only when enough time has passed. */
    for (volatile int i = 0; i < 20000000; i++)
        ;
    return 0;
}
