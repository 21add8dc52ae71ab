/* Scalar floating point: sixteen bodies under gravity. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BODIES = 16 };
struct body { double at[3], speed[3]; };

int main(void) {
    struct body *bodies = calloc(BODIES, sizeof *bodies);
    for (int i = 0; i < BODIES * 3; i++) bodies[i / 3].at[i % 3] = i * i % 47 + i / 7.0;
    for (int step = 0; step < 20000; step++)
        for (struct body *a = bodies; a < bodies + BODIES; a++) {
            for (struct body *b = bodies; b < bodies + BODIES; b++) {
                double apart[3], square = 0.01;
                for (int k = 0; k < 3; k++) apart[k] = b->at[k] - a->at[k], square += apart[k] * apart[k];
                double pull = 0.001 / (square * sqrt(square));
                for (int k = 0; k < 3; k++) a->speed[k] += apart[k] * pull;
            }
            for (int k = 0; k < 3; k++) a->at[k] += a->speed[k] * 0.01;
        }
    printf("%a\n", bodies->at[0]);
}
