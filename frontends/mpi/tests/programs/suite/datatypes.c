/* Derived datatypes, which may differ between ranks and between the two sides of a call. */
#include "suite.h"

/* Odd ranks and the receiving side space their integers out, and so describe one signature differently. */
static void one_signature(enum style style, int count) {
    MPI_Datatype vector, block, spaced = spaced_integer();
    MPI_Type_vector(count, 1, 2, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, 2 * count * sizeof(int), &block);
    block = committed(block);
    int stride = 1 + me % 2, mine = me % 2 ? 1 : count;
    MPI_Datatype my_type = me % 2 ? block : MPI_INT;
    int *from = calloc(2 * count * ranks, sizeof(int)), *into = calloc(2 * count * ranks, sizeof(int));
    for (int index = 0; index < count * ranks; index++)
        from[index * stride] = index + 1 + 1000 * me;

    RUN_IN_STYLE(ALLTOALL, Alltoall, alltoall, from, mine, my_type, into, count, spaced, WORLD);
    for (int index = 0; index < count * ranks; index++)
        CHECK(into[2 * index] == me * count + index % count + 1 + 1000 * (index / count));
    RUN_IN_STYLE(GATHER, Gather, gather, from, mine, my_type, into, 1, block, 0, WORLD);
    for (int index = 0; me == 0 && index < count * ranks; index++)
        CHECK(into[2 * index] == index % count + 1 + 1000 * (index / count));
    RUN_IN_STYLE(ALLGATHER, Allgather, allgather, from, mine, my_type, into, 1, block, WORLD);
    for (int index = 0; index < count * ranks; index++)
        CHECK(into[2 * index] == index % count + 1 + 1000 * (index / count) && into[2 * index + 1] == 0);
    memset(from, 0, stride * count * sizeof(int));
    RUN_IN_STYLE(SCATTER, Scatter, scatter, into, count, spaced, from, mine, my_type, 1, WORLD);
    for (int index = 0; index < count; index++)
        CHECK(from[index * stride] == index + 1 + 1000 * me);
    RUN_IN_STYLE(BROADCAST, Bcast, bcast, from, mine, my_type, 1, WORLD);
    for (int index = 0; index < count; index++)
        CHECK(from[index * stride] == index + 1001);

    free(from), free(into);
    MPI_Type_free(&vector), MPI_Type_free(&block), MPI_Type_free(&spaced);
}

/* The blocks of different ranks interleave. */
static void columns(void) {
    enum { ROWS = 500 };
    int matrix[ROWS * MOST_RANKS], mine[ROWS];
    MPI_Datatype vector, column;
    MPI_Type_vector(ROWS, 1, ranks, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, sizeof(int), &column);
    column = committed(column);
    for (int row = 0; row < ROWS; row++)
        mine[row] = row * ranks + me;
    RUN(ALLGATHER, MPI_Allgather(mine, ROWS, MPI_INT, matrix, 1, column, WORLD));
    for (int index = 0; index < ROWS * ranks; index++)
        CHECK(matrix[index] == index);
    MPI_Type_free(&vector), MPI_Type_free(&column);
}

/* A sender may name the same element twice. */
static void repeated_elements(void) {
    int into[3 * MOST_RANKS];
    MPI_Datatype thrice;
    MPI_Type_create_hindexed_block(3, 1, (MPI_Aint[3]){0}, MPI_INT, &thrice);
    thrice = committed(thrice);
    RUN(ALLGATHER, MPI_Allgather(&me, 1, thrice, into, 3, MPI_INT, WORLD));
    for (int index = 0; index < 3 * ranks; index++)
        CHECK(into[index] == index / 3);
    MPI_Type_free(&thrice);
}

static void absolute_addresses(void) {
    static double real;
    int integer = 0;
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&integer, &addresses[0]);
    MPI_Get_address(&real, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &both);
    both = committed(both);
    EACH_STYLE(style) {
        integer = me + style, real = me + 0.5;
        RUN_IN_STYLE(BROADCAST, Bcast, bcast, MPI_BOTTOM, 1, both, 1, WORLD);
        CHECK(integer == 1 + (int)style && real == 1.5);
    }
    MPI_Type_free(&both);
}

static void empty_types(void) {
    int untouched = me;
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    empty = committed(empty);
    RUN(BROADCAST, MPI_Bcast(&untouched, me == 0 ? 5 : 0, me == 0 ? empty : MPI_INT, 0, WORLD));
    CHECK(untouched == me);
    MPI_Type_free(&empty);
}

/* Each type is freed while its call is pending, and the next one is likely to get its handle. */
static void reused_handles(void) {
    for (int round = 0; round < 8; round++) {
        int numbers[8] = {0}, stride = round % 4 + 1;
        MPI_Datatype pair;
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Type_vector(2, 1, stride, MPI_INT, &pair);
        pair = committed(pair);
        for (int index = 0; me == 0 && index < LENGTH(numbers); index++)
            numbers[index] = 1;
        RUN(BROADCAST, round < 4 ? MPI_Bcast(numbers, 1, pair, 0, WORLD)
                                 : MPI_Ibcast(numbers, 1, pair, 0, WORLD, &request));
        MPI_Type_free(&pair);
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        for (int index = 0; me != 0 && index < LENGTH(numbers); index++)
            CHECK(numbers[index] == (index == 0 || index == stride));
    }
}

/* Each pair has its own count, and each side of a pair its own type. Blocks lie in reverse order. */
static void alltoallw(enum style style, bool in_place, int count) {
    MPI_Datatype spaced = spaced_integer(), types[2][MOST_RANKS];
    struct buffer sides[2];
    int room = 4 * count + 1;
    for (int side = 0; side < 2; side++) {
        struct buffer *buffer = &sides[side];
        buffer->data = calloc(room * ranks, sizeof(int));
        for (int rank = 0; rank < ranks; rank++) {
            int stride = 1 + (rank + side) % 2, first = (ranks - 1 - rank) * room;
            types[side][rank] = stride == 2 ? spaced : MPI_INT;
            buffer->large_counts[rank] = buffer->counts[rank] = count * ((me + rank + 1) % 3);
            buffer->large_displacements[rank] = buffer->displacements[rank] = first * sizeof(int);
            for (int index = 0; side == in_place && index < buffer->counts[rank]; index++)
                buffer->data[first + index * stride] = 1 + index + 100 * me + 10000 * rank;
        }
    }
    struct buffer *from = &sides[0], *into = &sides[1];
    RUN_IN_STYLE(ALLTOALLV, Alltoallw, alltoallw, in_place ? MPI_IN_PLACE : from->data,
                 in_place ? NULL : ARRAY(from, counts), in_place ? NULL : ARRAY(from, displacements),
                 in_place ? NULL : types[0], into->data, ARRAY(into, counts), ARRAY(into, displacements),
                 types[1], WORLD);
    for (int rank = 0; rank < ranks; rank++)
        for (int place = 0, stride = 2 - rank % 2; place < room; place++) {
            bool is_written = place % stride == 0 && place / stride < into->counts[rank];
            CHECK(into->data[(ranks - 1 - rank) * room + place] ==
                  is_written * (1 + place / stride + 100 * rank + 10000 * me));
        }
    free(from->data), free(into->data);
    MPI_Type_free(&spaced);
}

/* The standard forbids it, but MPI libraries let it pass. */
static void overlapping_blocks(void) {
    int seven = 7, received = 0, ones[MOST_RANKS], zeros[MOST_RANKS] = {0};
    MPI_Datatype types[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        ones[rank] = 1, types[rank] = MPI_INT;
    RUN(ALLTOALLV, MPI_Alltoallw(&seven, ones, zeros, types, &received, ones, zeros, types, WORLD));
    CHECK(received == seven);
}

static void every_collective(void) {
    MPI_Type_vector(1, 1, 1, MPI_INT32_T, &type);
    type = committed(type);
    MPI_Op_create(add, true, &op);
    run_each_collective(WORLD, BLOCKING, 33);
    MPI_Op_free(&op), MPI_Type_free(&type);
}

void datatypes(void) {
    EACH_STYLE(style) {
        for (int size = 0; size < LENGTH(block_sizes); size++) {
#ifdef HAS_LARGE_COUNTS
            is_large = (size + style) % 2;
#endif
            one_signature(style, block_sizes[size]);
            alltoallw(style, false, block_sizes[size]);
            alltoallw(style, true, block_sizes[size]);
        }
    }
    columns();
    repeated_elements();
    absolute_addresses();
    empty_types();
    reused_handles();
    overlapping_blocks();
    every_collective();
}
