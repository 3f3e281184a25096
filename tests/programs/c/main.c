#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct Point { int x, y; };

int compute(int a, int b) {
    struct Point point = {a, b};
    int *empty = NULL;
    int product = a * b; // product
    return product + (empty != NULL) + point.x - a; // result
}

int big(void) {
    int numbers[1000000];
    for (int index = 0; index < 1000000; index++) numbers[index] = index;
    char *text = memset(calloc(5000001, 1), 'x', 5000000);
    return numbers[1] + text[0]; // big
}

int deep(int depth) {
    if (depth == 0)
        return 0; // bottom
    return deep(depth - 1) + 1;
}

int crash(int divisor) {
    if (divisor == 0) abort(); // crash
    return 100 / divisor;
}

void spin(void) {
    long turns = 0;
    puts("spinning");
    fflush(stdout);
    for (;;) {
        turns++; // spin
        usleep(10000);
    }
}

void deadlock(void) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    pthread_mutex_lock(&lock); // deadlock
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "big")) big();
    if (!strcmp(argv[1], "deep")) deep(100);
    if (!strcmp(argv[1], "crash")) crash(0);
    if (!strcmp(argv[1], "spin")) spin();
    if (!strcmp(argv[1], "deadlock")) deadlock();
    int total = compute(6, 7); // call
    for (int index = 0; index < 10; index++)
        total += index; // loop
    printf("total %d %s %s\n", total, getenv("GREETING"), strrchr(getcwd(NULL, 0), '/') + 1);
    return 3;
}
