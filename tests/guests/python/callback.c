/* An extension that keeps a block of its own, and then calls back into Python. */
#include <Python.h>

static void *volatile kept;

static PyObject *call(PyObject *module, PyObject *function) {
    if (!kept)
        kept = malloc(150000);
    return PyObject_CallNoArgs(function);
}

static PyMethodDef methods[] = {{"call", call, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "callback", NULL, -1, methods};

PyMODINIT_FUNC PyInit_callback(void) { return PyModule_Create(&definition); }
