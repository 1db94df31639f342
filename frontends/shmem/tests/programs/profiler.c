/* A tool that replaces routines, and reaches the library's by their other names. */
#include <pshmem.h>
#include <stdio.h>

static int calls;

void shmem_long_put(long *dest, const long *source, size_t nelems, int pe) {
    calls++;
    pshmem_long_put(dest, source, nelems, pe);
}

void shmem_longdouble_p(long double *dest, long double value, int pe) {
    calls++;
    pshmem_longdouble_p(dest, value, pe);
}

int main(void) {
    static long words[2], source[] = {4, 2};
    static long double real;
    shmem_init();
    shmem_pcontrol(3, "any", "arguments");
    shmem_put(words, source, 2, 0);
    shmem_p(&real, 1.5L, 0);
    shmem_long_p(words, words[0] + 1, 0);
    printf("%d calls, %ld %ld %.1Lf\n", calls, words[0], words[1], pshmem_longdouble_g(&real, 0));
    shmem_finalize();
}
