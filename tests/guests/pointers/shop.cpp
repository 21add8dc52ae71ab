// The standard containers, a cycle of shared pointers, and an exception.
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#define APART __attribute__((noinline))

struct Order {
    std::string text;
    std::shared_ptr<Order> related;
};

struct Shop {
    std::vector<std::string> lines;
    std::unordered_map<int, std::unique_ptr<Order>> by_number;
    std::map<int, std::vector<std::string>> batches;
};

Shop &shop = *new Shop;

APART std::unique_ptr<Order> make_order()
{
    auto order = std::make_unique<Order>();
    order->text.assign(999, 'o'); // [make_order]
    return order;
}

APART void first_way(int number)
{
    shop.lines.push_back(std::string(499, 'l'));  // [first line]
    shop.by_number.emplace(number, make_order()); // [first order]
}

APART void second_way(int number)
{
    shop.lines.emplace_back(499, 'l');     // [second line]
    shop.by_number[number] = make_order(); // [second order]
}

APART std::vector<std::string> make_batch()
{
    std::vector<std::string> batch;
    for (int i = 0; i < 3; i++)
        batch.push_back(std::string(299, 'b')); // [make_batch]
    return batch;
}

APART void add_batch(int number)
{
    shop.batches[number] = make_batch(); // [batch]
}

std::shared_ptr<Order> open_order;

APART void open_pair()
{
    auto order = std::make_shared<Order>();
    order->related = std::make_shared<Order>();
    order->related->related = order;
    order->related->text.assign(1999, 'c');
    open_order = order;
}

APART void close_pair()
{
    open_order.reset(); // [close_pair]
}

APART void check(char *buffer)
{
    if (!buffer[0])
        throw std::runtime_error("empty");
}

APART void parse()
{
    char *buffer = new char[700]();
    check(buffer);
    delete[] buffer;
}

int main()
{
    for (int number = 0; number < 300; number++) {
        (number % 3 ? first_way : second_way)(number);
        add_batch(number);
        open_pair();
        close_pair();
        try {
            parse();
        } catch (const std::exception &) {
        }
    }
}
