// Leaves blocks of each kind, held by each kind of root.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct node { struct node *next; char data[92]; };

void *global, *interior, *reused;
__thread void *thread_local;
static sem_t holding;

static struct node *list(int length) {
    struct node *head = NULL;
    while (length--) {
        struct node *node = malloc(sizeof *node);
        node->next = head;
        head = node;
    }
    return head;
}

static void lose_a_list(void) { list(5); }

static void lose_a_ring(void) {
    struct node *head = list(3);
    head->next->next->next = head;
}

// The new block would still hold the old one's pointer, if it were not cleared.
static void lose_behind_a_reused_block(void) {
    void *volatile *old = malloc(400);
    old[20] = malloc(7000);
    free((void *)old);
    reused = malloc(400);
}

static void *hold_on_the_stack(void *unused) {
    void *volatile held = malloc(3000);
    sem_post(&holding);
    while (held) pause();
    return unused;
}

int main(int count, char **arguments) {
    global = list(2);
    interior = (char *)list(4) + 40;
    thread_local = malloc(1000);
    void **mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapped[9] = malloc(2000);
    if (count > 1) {
        pthread_t thread;
        sem_init(&holding, 0, 0);
        pthread_create(&thread, NULL, hold_on_the_stack, NULL);
        sem_wait(&holding);
    }
    lose_behind_a_reused_block();
    lose_a_list();
    lose_a_ring();
}
