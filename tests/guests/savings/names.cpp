// Two fields lead to copies of one tiny text, and the heap stays near its peak for a while. An argument shares the text.
#include <cstdlib>
#include <cstring>

struct Name {
    char *text;
};

struct Person {
    Name given, family;
};

Person people[25000];

int main(int count, char **)
{
    char *shared = strdup("a");
    for (Person &person : people) {
        person.given.text = count > 1 ? shared : strdup("a");
        person.family.text = count > 1 ? shared : strdup("a");
    }
    free(malloc(5000));
    for (int i = 0; i < 1000; i++)
        free(malloc(100));
    exit(0);
}
