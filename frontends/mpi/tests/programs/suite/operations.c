/* Reductions: the user's own, and each of MPI's on the types that it allows. */
#include <complex.h>
#include <stddef.h>

#include "suite.h"

#include <threads.h>

void user_sums(void) {
    for (int commutes = 0; commutes < 2; commutes++) {
        MPI_Op_create(add, commutes, &op);
        EACH_STYLE(style)
        run_each_collective(WORLD, style, block_sizes[(style + commutes) % LENGTH(block_sizes)]);
        MPI_Op_free(&op);
    }
}

/* The map x -> scale * x + shift. Only those two fields belong to its datatype. */
struct affine {
    unsigned before, scale, between, shift, after;
};

static void compose(void *first, void *second, int *count, MPI_Datatype *datatype) {
    int size;
    OK(MPI_Type_size(*datatype, &size));
    CHECK(size == 2 * sizeof(unsigned));
    for (struct affine *inner = first, *outer = second; inner < (struct affine *)first + *count;
         inner++, outer++) {
        outer->shift += outer->scale * inner->shift;
        outer->scale *= inner->scale;
    }
}

static MPI_Datatype affine_type(void) {
    MPI_Datatype fields, whole;
    MPI_Aint offsets[] = {offsetof(struct affine, shift), offsetof(struct affine, scale)};
    MPI_Type_create_hindexed_block(2, 1, offsets, MPI_UNSIGNED, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(struct affine), &whole);
    MPI_Type_free(&fields);
    return committed(whole);
}

static struct affine input_of(int rank, int index) {
    return (struct affine){1, 3 + 2 * rank, 2, index + rank, 3};
}

static void check_composition(struct affine found, int terms, int index) {
    unsigned scale = 1, shift = 0;
    for (int rank = 0; rank < terms; rank++) {
        struct affine term = input_of(rank, index);
        scale *= term.scale, shift = term.scale * shift + term.shift;
    }
    CHECK(found.scale == scale && found.shift == shift && found.before + found.between + found.after == 0);
}

/* The operation and the type are freed as soon as the call has been issued, and others are made in their
 * place. */
static void in_rank_order(enum kind kind, enum style style, int count) {
    struct affine *from = malloc(ranks * count * sizeof *from), *into = calloc(count, sizeof *into);
    for (int index = 0; index < ranks * count; index++)
        from[index] = input_of(me, index);
    MPI_Datatype affine = affine_type();
    MPI_Op composition;
    MPI_Request request[1];
    MPI_Op_create(compose, false, &composition);
    RUN(kind, kind == ALLREDUCE ? ISSUE(Allreduce, allreduce, from, into, count, affine, composition, WORLD)
              : kind == REDUCE  ? ISSUE(Reduce, reduce, from, into, count, affine, composition, 1, WORLD)
              : kind == SCAN    ? ISSUE(Scan, scan, from, into, count, affine, composition, WORLD)
              : kind == EXSCAN  ? ISSUE(Exscan, exscan, from, into, count, affine, composition, WORLD)
                                : ISSUE(Reduce_scatter_block, reduce_scatter_block, from, into, count, affine,
                                        composition, WORLD));
    OK(MPI_Op_free(&composition));
    OK(MPI_Type_free(&affine));
    CHECK(composition == MPI_OP_NULL && affine == MPI_DATATYPE_NULL);
    MPI_Op_create(add, true, &composition);
    affine = spaced_integer();
    complete(style, request);
    int terms = kind == SCAN ? me + 1 : kind == EXSCAN ? me : kind == REDUCE && me != 1 ? 0 : ranks;
    for (int index = 0; terms > 0 && index < count; index++)
        check_composition(into[index], terms, index + (kind == REDUCE_SCATTER) * me * count);
    MPI_Op_free(&composition), MPI_Type_free(&affine);
    free(from), free(into);
}

/* The operation can only be given whole elements, and one is longer than a fragment. */
static void long_elements(void) {
    struct call call = make_call((struct call){.kind = ALLREDUCE, .count = 200000, .me = me, .ranks = ranks});
    MPI_Datatype half;
    MPI_Op sum;
    MPI_Type_contiguous(call.count / 2, MPI_INT32_T, &half);
    half = committed(half);
    MPI_Op_create(add, true, &sum);
    RUN(ALLREDUCE, MPI_Allreduce(call.source.data, call.destination.data, 2, half, sum, WORLD));
    end_call(&call);
    MPI_Op_free(&sum), MPI_Type_free(&half);
}

/* What follows a pair is the program's own, though it lies within the type's extent. */
static void pairs_keep_their_neighbours(enum style style) {
    struct {
        double value;
        int rank, neighbour;
    } mine[2] = {{me, me, 1}, {-me, me, 2}}, best[2] = {{.neighbour = 3}, {.neighbour = 4}};
    RUN_IN_STYLE(ALLREDUCE, Allreduce, allreduce, mine, best, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK(best[0].rank == ranks - 1 && best[1].rank == 0 && best[0].neighbour == 3 && best[1].neighbour == 4);
    RUN_IN_STYLE(EXSCAN, Exscan, exscan, MPI_IN_PLACE, mine, 2, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(mine[0].rank == 0 && mine[1].rank == me - (me > 0) && mine[0].neighbour == 1 &&
          mine[1].neighbour == 2);
}

static void add_spaced(void *input, void *sum, int *count, MPI_Datatype *datatype) {
    (void)datatype;
    for (int index = 0; index < *count; index++)
        ((int *)sum)[2 * index] += ((int *)input)[2 * index];
}

static void only_some_ranks_work_in_place(enum style style) {
    int counts[MOST_RANKS], numbers[MOST_RANKS][2], apart[2] = {0, UNTOUCHED};
    for (int rank = 0; rank < ranks; rank++)
        counts[rank] = 1, numbers[rank][0] = rank + 1, numbers[rank][1] = UNTOUCHED;
    MPI_Datatype spaced = spaced_integer();
    MPI_Op sum;
    MPI_Op_create(add_spaced, true, &sum);
    int *into = me % 2 ? numbers[0] : apart;
    MPI_Request request[1];
    RUN(REDUCE_SCATTERV, ISSUE_WITH(, Reduce_scatter, reduce_scatter, me % 2 ? MPI_IN_PLACE : numbers, into,
                                    counts, spaced, sum, WORLD));
    complete(style, request);
    CHECK(into[0] == (me + 1) * ranks && into[1] == UNTOUCHED && numbers[1][0] == 2);
    MPI_Op_free(&sum), MPI_Type_free(&spaced);
}

static _Thread_local bool is_the_programs_thread;

static void add_at_home(void *input, void *sum, int *count, MPI_Datatype *datatype) {
    CHECK(is_the_programs_thread);
    add(input, sum, count, datatype);
}

/* For a program of one thread, beside a progress thread. The last rank is late, so that one has every chance.
 */
void operations_at_home(void) {
    MPI_Op sum;
    MPI_Op_create(add_at_home, true, &sum);
    is_the_programs_thread = true;
    int one = 1, total = 0;
    MPI_Request request;
    if (me == ranks - 1)
        thrd_sleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    RUN(ALLREDUCE, MPI_Iallreduce(&one, &total, 1, MPI_INT32_T, sum, WORLD, &request));
    thrd_sleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(total == ranks);
    MPI_Op_free(&sum);
}

void operations(void) {
    static const enum kind kinds[] = {ALLREDUCE, REDUCE, SCAN, EXSCAN, REDUCE_SCATTER};
    user_sums();
    EACH_STYLE(style) {
        pairs_keep_their_neighbours(style);
        only_some_ranks_work_in_place(style);
        for (int index = 0; index < LENGTH(kinds); index++) {
            in_rank_order(kinds[index], style, 1);
            in_rank_order(kinds[index], style, 20011);
        }
    }
    long_elements();
}

enum { TERMS = 37 };

/* Small numbers with zeros, negatives and ties, on which every order of operations is exact. */
static int term(int rank, int index) { return (index * (rank + 2) + rank) % 4 - 1; }

/* The oracle is MPI_Reduce_local. */
#define TRY(element, datatype, ops, value, equal)                                                            \
    for (int which = 0; which < LENGTH(ops); which++) {                                                      \
        element terms[MOST_RANKS][TERMS], result[TERMS];                                                     \
        for (int rank = 0; rank < ranks; rank++)                                                             \
            for (int index = 0; index < TERMS; index++)                                                      \
                terms[rank][index] = value;                                                                  \
        RUN(ALLREDUCE, MPI_Allreduce(terms[me], result, TERMS, datatype, ops[which], WORLD));                \
        for (int rank = 1; rank < ranks; rank++)                                                             \
            MPI_Reduce_local(terms[rank], terms[0], TERMS, datatype, ops[which]);                            \
        for (element *found = result, *expected = terms[0]; found < result + TERMS; found++, expected++)     \
            CHECK(equal);                                                                                    \
    }
#define NUMBERS(element, datatype, ops, value) TRY(element, datatype, ops, value, *found == *expected)
#define SIGNED(element, datatype) NUMBERS(element, datatype, integer, term(rank, index))
#define UNSIGNED(element, datatype) NUMBERS(element, datatype, integer, term(rank, index) + 1)
#define PAIRS(element, datatype)                                                                             \
    {                                                                                                        \
        typedef struct {                                                                                     \
            element number;                                                                                  \
            int place;                                                                                       \
        } pair;                                                                                              \
        TRY(pair, datatype, located, ((pair){term(rank, index), -rank}),                                     \
            found->number == expected->number && found->place == expected->place)                            \
    }

void predefined_operations(void) {
    MPI_Op logical[] = {MPI_LAND, MPI_LOR, MPI_LXOR}, bitwise[] = {MPI_BAND, MPI_BOR, MPI_BXOR};
    MPI_Op arithmetic[] = {MPI_SUM, MPI_PROD}, real[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX},
           located[] = {MPI_MINLOC, MPI_MAXLOC};
    MPI_Op integer[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    SIGNED(signed char, MPI_SIGNED_CHAR);
    NUMBERS(char, MPI_CHAR, real, term(rank, index) + 1);
    SIGNED(short, MPI_SHORT);
    SIGNED(int, MPI_INT);
    SIGNED(long, MPI_LONG);
    SIGNED(long long, MPI_LONG_LONG);
    SIGNED(int8_t, MPI_INT8_T);
    SIGNED(int16_t, MPI_INT16_T);
    SIGNED(int64_t, MPI_INT64_T);
    UNSIGNED(unsigned char, MPI_UNSIGNED_CHAR);
    UNSIGNED(unsigned short, MPI_UNSIGNED_SHORT);
    UNSIGNED(unsigned long, MPI_UNSIGNED_LONG);
    UNSIGNED(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    UNSIGNED(uint8_t, MPI_UINT8_T);
    UNSIGNED(uint16_t, MPI_UINT16_T);
    UNSIGNED(uint32_t, MPI_UINT32_T);
    UNSIGNED(uint64_t, MPI_UINT64_T);
    NUMBERS(MPI_Aint, MPI_AINT, real, term(rank, index));
    NUMBERS(MPI_Count, MPI_COUNT, real, term(rank, index));
    NUMBERS(MPI_Offset, MPI_OFFSET, real, term(rank, index) + 1);
    NUMBERS(unsigned char, MPI_BYTE, bitwise, term(rank, index));
    NUMBERS(bool, MPI_C_BOOL, logical, term(rank, index));
    NUMBERS(float, MPI_FLOAT, real, term(rank, index));
    NUMBERS(double, MPI_DOUBLE, real, term(rank, index));
    NUMBERS(long double, MPI_LONG_DOUBLE, real, term(rank, index));
    NUMBERS(float complex, MPI_C_FLOAT_COMPLEX, arithmetic, term(rank, index) + I * rank);
    NUMBERS(double complex, MPI_C_DOUBLE_COMPLEX, arithmetic, term(rank, index) + I * rank);
    NUMBERS(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, arithmetic, term(rank, index) + I * rank);
    PAIRS(short, MPI_SHORT_INT);
    PAIRS(int, MPI_2INT);
    PAIRS(long, MPI_LONG_INT);
    PAIRS(float, MPI_FLOAT_INT);
    PAIRS(double, MPI_DOUBLE_INT);
    PAIRS(long double, MPI_LONG_DOUBLE_INT);
}
