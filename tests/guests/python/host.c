/* Embeds Python, and starts it twice. The second interpreter keeps 5000 small objects. */
#include <Python.h>
#include <unistd.h>

static void start(void) {
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.site_import = 0;
    if (PyStatus_Exception(Py_InitializeFromConfig(&config)))
        abort();
    PyConfig_Clear(&config);
}

static void run_plugin(void) {
    const char *source = "def fill(place): kept[place] = bytes(100)\n"
                         "kept = [None] * 5000; any(map(fill, range(5000)))\n";
    PyObject *globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    if (!PyEval_EvalCode(Py_CompileString(source, "plugin.py", Py_file_input), globals, globals))
        abort();
}

int main(void) {
    start();
    Py_Finalize();
    start();
    run_plugin();
    _exit(0);
}
