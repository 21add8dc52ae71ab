/* Loops that a compiler vectorises, on heap blocks. Also valid C++. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 4096 };

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 20;
    float *x = (float *)malloc(N * sizeof *x), *y = (float *)calloc(N, sizeof *y);
    double *wide = (double *)malloc(N * sizeof *wide), total = 0;
    int *order = (int *)malloc(N * sizeof *order);
    unsigned char *bytes = (unsigned char *)calloc(N, 1);
    unsigned long bits = 0;
    for (int i = 0; i < N; i++) x[i] = i % 97 * 0.37f, order[i] = i * 2654435761u >> 20;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < N; i++) y[i] = y[i] * 0.99f + x[i];
        for (int i = 0; i < N; i++) wide[i] = y[i] > 9 ? y[i] / 3.0 : x[order[i]];
        for (int i = 0; i < N; i++) bytes[i] += (unsigned char)(order[i] >> (round & 7)) / 3;
        for (int i = 0; i < N; i++) bits += (unsigned long)bytes[i] << (order[i] & 31);
        total += sqrt(wide[round % N]);
    }
    printf("%a %a %lx\n", total, y[N - 1], bits);
    free(x), free(y), free(wide), free(order), free(bytes);
}
