/* A shared library with variables of its own. */
int library_calls;
__thread int library_last;

int twice(int number)
{
    int result = 2 * number;

    library_calls++;
    library_last = number;
    return result;
}
