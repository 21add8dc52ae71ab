// Standard containers, whose frames have long variadic template names.
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <unordered_map>
#include <vector>

namespace {
struct Record {
    std::string name;
    std::vector<int> values;
};
}

int main(int argc, char **argv) {
    const int count = atoi(argv[1]);
    std::map<std::string, std::vector<Record>> by_name;
    std::unordered_map<int, std::shared_ptr<Record>> by_number;
    std::function<void(int)> add = [&](int number) {
        std::ostringstream name;
        name << "a name too long to be stored inline " << number % (count / 3);
        by_name[name.str()].push_back({name.str(), std::vector<int>(number % 50)});
        by_number[number] = std::make_shared<Record>();
    };
    for (int number = 0; number < count; number++) add(number);
    std::cout << by_name.size() << std::endl;
}
