/* System V semaphores, message queues and memory segments. With an argument, it checks what an ordinary user may not do. */
#include "check.h"
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/timerfd.h>

static int set, queue;
static struct { long kind; char text[9000]; } message;

static int operate(int index, int change, int flags) {
    return semop(set, &(struct sembuf){ index, change, flags }, 1);
}

static void await_waiters(int index, int command, int count) {
    while (semctl(set, index, command) != count) usleep(1000);
}

/* Waits until a process is asleep, which here means in its call. */
static void await_sleep(pid_t pid) {
    char path[64], text[256] = "";
    sprintf(path, "/proc/%d/stat", pid);
    while (!strstr(text, ") S ")) {
        usleep(1000);
        int fd = open(path, O_RDONLY);
        read(fd, text, sizeof text - 1), close(fd);
    }
}

static void ignore(int signal) {}

static void keys(void) {
    key_t key = ftok("guest", 'k');
    SHOW(semget(key, 1, 0));
    SHOW(semget(key, 0, IPC_CREAT));
    SHOW(semget(key, 32001, IPC_CREAT));
    set = semget(key, 3, IPC_CREAT | 0640);
    SHOW(semget(key, 0, 0) == set);
    SHOW(semget(key, 4, 0));
    SHOW(semget(key, 3, IPC_CREAT | IPC_EXCL));
    SHOW(msgget(key, 0));
    SHOW(shmget(key, 1, 0));
    struct semid_ds state;
    SHOW(semctl(set, 0, IPC_STAT, &state));
    printf("%d %o %ld %ld %d\n", state.sem_perm.__key == key, state.sem_perm.mode, state.sem_nsems, state.sem_otime, state.sem_ctime > 0);
    state.sem_perm.mode = 0660;
    SHOW(semctl(set, 0, IPC_SET, &state) ?: semctl(set, 0, IPC_STAT, &state) ?: state.sem_perm.mode);
    struct seminfo limits;
    SHOW(semctl(0, 0, IPC_INFO, &limits) < 0 ?: limits.semvmx);
    SHOW(semctl(0, 0, SEM_INFO, &limits) < 0 ?: limits.semaem >= 3);
}

static void values(void) {
    unsigned short all[3] = { 1, 0, 32767 };
    SHOW(semctl(set, 0, SETALL, all));
    SHOW(semop(set, (struct sembuf[]){ { 0, -1 }, { 1, -1, IPC_NOWAIT } }, 2));
    SHOW(semop(set, (struct sembuf[]){ { 1, 2 }, { 1, -1 }, { 0, -1 }, { 0, 0 } }, 4));
    SHOW(operate(2, 1, 0));
    SHOW(operate(3, 1, 0));
    SHOW(semop(set, BAD, 1));
    SHOW(semop(set, BAD, 0));
    SHOW(semop(set, BAD, 100000));
    SHOW(semctl(set, 0, SETVAL, 32768));
    SHOW(semctl(set, 3, GETVAL));
    SHOW(semctl(set, 1, GETPID) == getpid());
    semctl(set, 0, GETALL, all);
    printf("%d %d %d\n", all[0], all[1], all[2]);
    SHOW(semtimedop(set, &(struct sembuf){ 0, -1 }, 1, &(struct timespec){ 0, 1000000 }));
    SHOW(semtimedop(set, &(struct sembuf){ 0, -1 }, 1, &(struct timespec){ 0, -1 }));
    SHOW(semctl(set, 0, GETNCNT));
}

static void waiting(void) {
    pid_t child = SPAWN(_exit(operate(0, -1, 0)));
    await_waiters(0, GETNCNT, 1);
    /* The waiter gets the semaphore before its giver can take it back. */
    SHOW(operate(0, 1, 0) ?: operate(0, -1, IPC_NOWAIT));
    SHOW(reap(child) + (semctl(set, 0, GETPID) == child));

    child = SPAWN(_exit(operate(1, 0, 0)));
    await_waiters(1, GETZCNT, 1);
    SHOW(operate(1, -1, 0) + operate(1, 1, 0) + reap(child));

    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART }, NULL);
    child = SPAWN(operate(0, -1, 0); _exit(errno));
    await_waiters(0, GETNCNT, 1);
    SHOW((kill(child, SIGUSR1), reap(child) >> 8));

    child = SPAWN(operate(0, -1, 0));
    await_waiters(0, GETNCNT, 1);
    SHOW((kill(child, SIGKILL), reap(child)));
    SHOW(operate(0, 1, 0) ?: semctl(set, 0, GETVAL));
}

static void *take_with_undo(void *unused) {
    operate(0, -1, SEM_UNDO);
    return NULL;
}

static void undoing(void) {
    pthread_t thread;
    semctl(set, 0, SETVAL, 5);
    SHOW(IN_CHILD(operate(0, -2, SEM_UNDO); operate(0, -1, 0)) ?: semctl(set, 0, GETVAL));
    SHOW(IN_CHILD(operate(0, -2, SEM_UNDO); execl("/bin/true", "true", NULL)) ?: semctl(set, 0, GETVAL));
    SHOW(IN_CHILD(operate(0, -2, SEM_UNDO); IN_CHILD(); _exit(semctl(set, 0, GETVAL))) >> 8);
    SHOW(IN_CHILD(pthread_create(&thread, NULL, take_with_undo, NULL); pthread_join(thread, NULL); _exit(semctl(set, 0, GETVAL))) >> 8);
    SHOW(IN_CHILD(operate(0, -2, SEM_UNDO); semctl(set, 0, SETVAL, 7)) ?: semctl(set, 0, GETVAL));
    SHOW(IN_CHILD(operate(0, 3, SEM_UNDO); operate(0, -9, 0)) ?: semctl(set, 0, GETVAL));

    semctl(set, 0, SETVAL, 1);
    pid_t holder = SPAWN(operate(0, -1, SEM_UNDO); pause());
    operate(0, 0, 0);
    pid_t killer = SPAWN(await_waiters(0, GETNCNT, 1); kill(holder, SIGKILL));
    SHOW(operate(0, -1, 0) + reap(holder) + reap(killer));

    pid_t child = SPAWN(operate(0, -1, 0); _exit(errno));
    await_waiters(0, GETNCNT, 1);
    SHOW(semctl(set, 0, IPC_RMID) + (reap(child) >> 8));
    SHOW(operate(0, 1, 0));
}

static int post(long kind, int length, int flags) {
    message.kind = kind;
    return msgsnd(queue, &message, length, flags);
}

/* The message's kind times 100, plus its length. */
static long fetch(long kind, int room, int flags) {
    long length = msgrcv(queue, &message, room, kind, flags);
    return length < 0 ? -1 : message.kind * 100 + length;
}

static void messages(void) {
    struct msqid_ds state;
    queue = msgget(IPC_PRIVATE, 0600);
    SHOW(post(0, 1, 0));
    SHOW(post(1, 1 << 30, 0));
    SHOW(msgsnd(queue, BAD, 1, 0));
    strcpy(message.text, "text");
    post(5, 5, 0), post(3, 1, 0), post(2, 2, 0), post(2, 3, 0), post(7, 0, 0), post(4, 9, 0);
    msgctl(queue, IPC_STAT, &state);
    printf("%lu %lu %d %d\n", state.msg_qnum, state.msg_cbytes, state.msg_lspid == getpid(), state.msg_lrpid);
    memset(&message, 0, sizeof message);
    SHOW(fetch(-4, 99, 0));
    SHOW(fetch(5, 99, MSG_EXCEPT));
    SHOW(fetch(7, 99, 0));
    SHOW(fetch(7, 99, IPC_NOWAIT));
    SHOW(fetch(4, 4, 0));
    SHOW(fetch(4, 4, MSG_NOERROR));
    SHOW(fetch(0, 99, 0));
    TEXT(message.text);

    state.msg_qbytes = 10;
    SHOW(msgctl(queue, IPC_SET, &state));
    SHOW(post(1, 8, IPC_NOWAIT));
    pid_t child = SPAWN(_exit(post(1, 8, 0)));
    await_sleep(child);
    SHOW(fetch(2, 99, 0) + fetch(1, 99, 0) + reap(child));

    /* A waiting receiver keeps a message, though the queue is removed before it runs. */
    pid_t lucky = SPAWN(_exit(fetch(1, 99, 0)));
    pid_t unlucky = SPAWN(fetch(2, 99, 0); _exit(errno));
    pid_t sender = SPAWN(post(3, 11, 0); _exit(errno));
    await_sleep(lucky), await_sleep(unlucky), await_sleep(sender);
    SHOW(post(1, 4, 0) + msgctl(queue, IPC_RMID, NULL));
    SHOW(reap(lucky) >> 8);
    SHOW(reap(unlucky) >> 8);
    SHOW(reap(sender) >> 8);
}

static void segments(void) {
    struct shmid_ds state;
    struct shm_info totals;
    struct shminfo limits;
    int id = shmget(IPC_PRIVATE, 5000, 0700);
    char *first = shmat(id, NULL, 0), *second = shmat(id, NULL, SHM_EXEC);
    *first = '\xc3';
    ((void (*)(void))second)();
    SHOW(shmat(id, second, 0));
    SHOW(shmat(id, NULL, SHM_REMAP));
    SHOW(shmctl(0, SHM_INFO, (void *)&totals) < 0 ?: totals.used_ids > 0 && totals.shm_tot >= 2 && totals.shm_rss > 0);
    SHOW(shmctl(0, IPC_INFO, (void *)&limits) < 0 ?: limits.shmmin);
    shmctl(id, IPC_STAT, &state);
    printf("%zu %lu %d %d %ld\n", state.shm_segsz, state.shm_nattch, state.shm_lpid == getpid(), state.shm_atime > 0, state.shm_dtime);
    SHOW(shmat(id, second + 1, SHM_REMAP | SHM_RND) == second);
    state.shm_perm.mode = 0640;
    SHOW(shmctl(id, IPC_SET, &state) + shmctl(id, SHM_LOCK, NULL) + shmdt(second) + shmctl(id, IPC_RMID, NULL));
    shmctl(id, IPC_STAT, &state);
    printf("%o %lu %d\n", state.shm_perm.mode, state.shm_nattch, state.shm_dtime > 0);
    SHOW(shmctl(id, 99, NULL));
    SHOW(shmdt(first) + shmctl(id, IPC_STAT, &state));
}

/* Root may do anything, so it becomes another user first. */
static void permissions(void) {
    if (geteuid() == 0) seteuid(12345);
    set = semget(IPC_PRIVATE, 1, 0400);
    SHOW(operate(0, 0, 0));
    SHOW(operate(0, 1, 0));
    SHOW(semctl(set, 0, SETVAL, 1));
    SHOW(semctl(set, 0, IPC_RMID));
    queue = msgget(IPC_PRIVATE, 0200);
    SHOW(post(1, 1, 0));
    SHOW(fetch(0, 1, 0));
    SHOW(msgctl(queue, IPC_RMID, NULL));
    int segment = shmget(IPC_PRIVATE, 1, 0400);
    SHOW(shmat(segment, NULL, 0));
    SHOW(shmat(segment, NULL, SHM_RDONLY | SHM_EXEC));
    SHOW(*(char *)shmat(segment, NULL, SHM_RDONLY) + shmctl(segment, IPC_RMID, NULL));
    SHOW(timerfd_create(CLOCK_BOOTTIME_ALARM, 0));
    SHOW(timerfd_create(CLOCK_MONOTONIC_RAW, 0));
    SHOW(timer_create(CLOCK_MONOTONIC_COARSE, NULL, &(timer_t){ 0 }));
}

int main(int count, char **arguments) {
    if (count > 1) return permissions(), 0;
    keys(), values(), waiting(), undoing(), messages(), segments();
}
