// A program with something for each view of the page and for the README. Its argument is a number of products.
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

struct Product {
    std::string description;
    std::vector<int> prices;
};

struct Catalog {
    std::map<int, Product> products;
    std::vector<char *> thumbnails;
};

Catalog *catalog;

void load_products(int count) {
    for (int id = 0; id < count; id++) {
        Product &product = catalog->products[id];
        product.description.assign(300, 'a' + id % 26);
        product.prices.assign(100, id);
    }
}

void check_prices() {
    for (auto &[id, product] : catalog->products) {
        std::vector<int> copy = product.prices;
    }
}

void build_index(int count) {
    std::vector<std::string> words;
    for (int word = 0; word < 10 * count; word++) words.emplace_back(100, 'w');
}

void make_thumbnails(int count) {
    for (int id = 0; id < count; id++) catalog->thumbnails.push_back((char *)memset(malloc(500), id, 500));
}

void forget_receipts() {
    for (int receipt = 0; receipt < 10; receipt++) memset(malloc(1000), 0, 1000);
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 1000;
    char *input = (char *)memset(malloc(150000), 1, 150000);
    char *spare = (char *)malloc(250000);
    catalog = new Catalog;
    load_products(count);
    check_prices();
    build_index(count);
    free(input);
    free(spare);
    forget_receipts();
    make_thumbnails(count);
}
