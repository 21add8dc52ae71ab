/* An extension with one function that leaks its argument tuple, and one that keeps an object in a variable of C's. */
#include <Python.h>

static PyObject *remembered;

static PyObject *notify(PyObject *self, PyObject *callback) {
    PyObject *arguments = Py_BuildValue("([N])", PyBytes_FromStringAndSize(NULL, 10000));
    return PyObject_CallObject(callback, arguments);
}

static PyObject *remember(PyObject *self, PyObject *value) {
    remembered = Py_NewRef(value);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"notify", notify, METH_O}, {"remember", remember, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "forgetful", 0, -1, methods};

PyMODINIT_FUNC PyInit_forgetful(void) { return PyModule_Create(&module); }
