// One container has the blocks at the peak, and another at exit.
#include <vector>

std::vector<char *> &history = *new std::vector<char *>;

int main()
{
    std::vector<char *> made;
    for (int i = 0; i < 20; i++)
        made.push_back(new char[9000]);
    for (char *block : made)
        history.push_back(block);
}
