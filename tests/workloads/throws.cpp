// `shop::price` is called ten times. Three of the calls throw, and all three exceptions are caught.
#include <cstdio>
#include <stdexcept>

namespace shop {
__attribute__((noipa)) int price(int item) {
    if (item < 3) throw std::runtime_error("sold out");
    return 100 + item;
}
}

int main() {
    int caught = 0;
    for (int item = 0; item < 10; item++) {
        try {
            shop::price(item);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    std::printf("caught %d\n", caught);
}
