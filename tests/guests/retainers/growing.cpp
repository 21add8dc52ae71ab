// The peak comes while the vector moves to a larger block, and only its own code knows of that one.
#include <string>
#include <vector>

std::vector<std::string> lines;

int main() {
    const char *text = "a line that is too long to be inline";
#ifdef EMPLACE
    for (int index = 0; index <= 65536; index++) lines.emplace_back(text);
#else
    for (int index = 0; index <= 65536; index++) lines.push_back(text);
#endif
}
