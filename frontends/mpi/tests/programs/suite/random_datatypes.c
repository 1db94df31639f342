/* Seeded random datatypes of every combiner, against MPI_Pack and MPI_Unpack. No type overlaps itself. */
#include "suite.h"

enum { PARTS = 3, MARGIN = 64 };

static int below(int bound) { return rand() % bound; }

struct span {
    MPI_Aint first, length, extent;
};

/* The bytes from the first to the last that `count` elements touch. */
static struct span span_of(MPI_Datatype datatype, int count) {
    struct span span;
    MPI_Type_get_extent(datatype, &span.first, &span.extent);
    MPI_Type_get_true_extent(datatype, &span.first, &span.length);
    span.length += (count - 1) * span.extent;
    return span;
}

static void release(MPI_Datatype datatype, int depth) {
    if (depth > 0)
        MPI_Type_free(&datatype);
}

/* None is complex: Open MPI 5.0 packs those wrongly at some alignments. */
static MPI_Datatype random_leaf(void) {
    MPI_Datatype leaves[] = {MPI_INT,       MPI_INT,        MPI_INT,      MPI_CHAR,           MPI_SHORT,
                             MPI_INT,       MPI_DOUBLE,     MPI_UINT64_T, MPI_2INT,           MPI_FLOAT_INT,
                             MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_LONG_DOUBLE_INT};
#ifndef MPI_ABI_VERSION
    MPI_Type_create_f90_integer(4, &leaves[0]);
    MPI_Type_create_f90_real(6, MPI_UNDEFINED, &leaves[1]);
#endif
    return leaves[below(LENGTH(leaves))];
}

/* An array in each width that the two forms of a constructor take. */
struct numbers {
    int narrow[PARTS];
    MPI_Aint addresses[PARTS];
    MPI_Count wide[PARTS];
};

static void set(struct numbers *numbers, int index, MPI_Aint number) {
    numbers->wide[index] = numbers->addresses[index] = numbers->narrow[index] = number;
}

#define INTS(numbers) (is_large ? (void *)numbers.wide : (void *)numbers.narrow)
#define AINTS(numbers) (is_large ? (void *)numbers.wide : (void *)numbers.addresses)
#ifdef HAS_LARGE_COUNTS
#define MAKE(name, ...)                                                                                      \
    OK(is_large ? MPI_Type_##name##_c(__VA_ARGS__, &made) : MPI_Type_##name(__VA_ARGS__, &made))
#else
#define MAKE(name, ...) OK(MPI_Type_##name(__VA_ARGS__, &made))
#endif

static MPI_Datatype random_array(MPI_Datatype part) {
    struct numbers sizes, lengths, starts;
    int distributions[PARTS], blocks[PARTS], grid[PARTS], processes = 1, dimensions = 1 + below(PARTS);
    for (int axis = 0; axis < dimensions; axis++) {
        int size = 2 + below(dimensions == 1 ? 12 : 4), length = 1 + below(size), kind = below(3);
        set(&sizes, axis, size), set(&lengths, axis, length), set(&starts, axis, below(size - length + 1));
        distributions[axis] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[kind];
        grid[axis] = kind == 0 ? 1 : 1 + below(3);
        blocks[axis] = kind == 0 || below(2) ? MPI_DISTRIBUTE_DFLT_DARG
                       : kind == 1           ? size / grid[axis] + 1
                                             : 1 + below(3);
        processes *= grid[axis];
    }
    int order = below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, process = below(processes);
    MPI_Datatype made;
    if (below(2))
        MAKE(create_subarray, dimensions, INTS(sizes), INTS(lengths), INTS(starts), order, part);
    else
        MAKE(create_darray, processes, process, dimensions, INTS(sizes), distributions, blocks, grid, order,
             part);
    return made;
}

/* Strides and displacements go up or down, and a block may be empty. */
static MPI_Datatype random_combination(const MPI_Datatype parts[PARTS]) {
    struct numbers lengths, places, offsets, fields;
    MPI_Datatype made, part = parts[0];
    int count = 1 + below(PARTS), length = 1 + below(3), stride = (3 + below(3)) * (below(4) ? 1 : -1);
    MPI_Aint extent = span_of(part, 1).extent, byte_stride = stride * (extent + below(3)), end = below(9) - 4;
    for (int index = 0; index < count; index++) {
        int place = (index + 1) % count;
        set(&lengths, index, index == 1 ? below(3) : 1 + below(3));
        set(&places, index, place * stride + 1), set(&offsets, index, place * byte_stride - 3);
        struct span field = span_of(parts[index], 3);
        set(&fields, index, end - field.first);
        end += field.length + below(5);
    }
    switch (below(12)) {
    case 0:
        MAKE(contiguous, count, part);
        break;
    case 1:
        MAKE(vector, count, length, stride, part);
        break;
    case 2:
        MAKE(create_hvector, count, length, byte_stride, part);
        break;
    case 3:
        MAKE(indexed, count, INTS(lengths), INTS(places), part);
        break;
    case 4:
        MAKE(create_hindexed, count, INTS(lengths), AINTS(offsets), part);
        break;
    case 5:
        MAKE(create_indexed_block, count, length, INTS(places), part);
        break;
    case 6:
        MAKE(create_hindexed_block, count, length, AINTS(offsets), part);
        break;
    case 7:
        MAKE(create_struct, count, INTS(lengths), AINTS(fields), parts);
        break;
    case 8:
        MAKE(create_resized, part, end % 7 - 3, extent + length);
        break;
    case 9:
        MPI_Type_dup(part, &made);
        break;
    default:
        return random_array(part);
    }
    return made;
}

static MPI_Datatype random_type(int depth) {
    if (depth == 0)
        return random_leaf();
    MPI_Datatype parts[PARTS], made;
    for (int index = 0; index < PARTS; index++)
        parts[index] = random_type(depth - 1);
#ifdef HAS_LARGE_COUNTS
    is_large = below(3) == 0;
#endif
    for (int size = 0; size == 0;) {
        made = random_combination(parts);
        MPI_Type_size(made, &size);
        if (size == 0)
            MPI_Type_free(&made);
    }
    for (int index = 0; index < PARTS; index++)
        release(parts[index], depth - 1);
    /* Bounds that were set in a part can leave the whole shorter than its data. */
    struct span span = span_of(made, 1);
    if (span.extent < span.length) {
        MPI_Datatype narrow = made;
        MPI_Type_create_resized(narrow, span.first, span.length, &made);
        MPI_Type_free(&narrow);
    }
    return made;
}

static char *patterned(size_t bytes, int salt) {
    char *buffer = malloc(bytes);
    for (size_t index = 0; index < bytes; index++)
        buffer[index] = index % 251 + index / 251 + salt;
    return buffer;
}

/* Some ranks pass the type, and the others MPI_PACKED. */
static bool agrees_with_mpi(MPI_Datatype datatype, int count, int root, bool is_typed) {
    int size, position = 0;
    MPI_Type_size(datatype, &size);
    size *= count;
    struct span span = span_of(datatype, count);
    size_t bytes = span.length + 2 * MARGIN;
    MPI_Aint origin = MARGIN - span.first;
    char *original = patterned(bytes, root), *typed = patterned(bytes, me), *expected = patterned(bytes, me);
    char *reference = malloc(size), *packed = calloc(size, 1);
    OK(MPI_Pack(original + origin, count, datatype, reference, size, &position, WORLD));
    OK(MPI_Unpack(reference, size, &(int){0}, expected + origin, count, datatype, WORLD));
    if (me == root)
        memcpy(packed, reference, size);
    RUN(BROADCAST, is_typed ? MPI_Bcast(typed + origin, count, datatype, root, WORLD)
                            : MPI_Bcast(packed, size, MPI_PACKED, root, WORLD));
    bool agrees = (is_typed ? memcmp(typed, expected, bytes) : memcmp(packed, reference, size)) == 0;
    free(original), free(typed), free(expected), free(reference), free(packed);
    return agrees;
}

void random_datatypes(void) {
    int seeds = getenv("TEST_THOROUGHLY") != NULL ? 3000 : 300;
    for (int seed = 1; seed <= seeds; seed++) {
        srand(seed);
        int depth = seed % 4;
        MPI_Datatype datatype = random_type(depth);
        if (depth > 0)
            datatype = committed(datatype);
        int count = 1 + below(depth < 2 && below(8) == 0 ? 3000 : 3), root = below(ranks);
        for (int parity = 0; parity < 2; parity++)
            if (!agrees_with_mpi(datatype, count, root, me % 2 == parity)) {
                fprintf(stderr, "the datatype of seed %d is wrong on rank %d\n", seed, me);
                abort();
            }
        release(datatype, depth);
    }
}
