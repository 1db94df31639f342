/* Predefined and generic datatypes, and the operations on them. */
#include <complex.h>

#include "ucc_job.h"

static ucc_team_h team;

static void reduce_one(void *mine, void *result, ucc_datatype_t datatype, ucc_reduction_op_t op) {
    ucc_coll_args_t args = allreduce(mine, result, 1, datatype);
    args.op = op;
    OK(finish(post(args, team)));
}

/* Compares with C's own arithmetic. The inputs tell signed from unsigned. */
#define CHECK_OP(type, datatype, op, combined)                                                               \
    do {                                                                                                     \
        type inputs[] = {6, (type) - 3, 5}, result, a = inputs[0];                                           \
        reduce_one(&inputs[me], &result, UCC_DT_##datatype, UCC_OP_##op);                                    \
        for (type *next = inputs + 1, b; next < inputs + ranks; next++)                                      \
            b = *next, a = (combined);                                                                       \
        CHECK(result == a);                                                                                  \
    } while (0)

#define CHECK_ORDERED(type, datatype)                                                                        \
    CHECK_OP(type, datatype, SUM, a + b);                                                                    \
    CHECK_OP(type, datatype, MAX, a > b ? a : b)

/* On three ranks. */
static void predefined(void) {
    team = open_world();
    CHECK_ORDERED(int8_t, INT8);
    CHECK_ORDERED(int16_t, INT16);
    CHECK_ORDERED(int32_t, INT32);
    CHECK_ORDERED(int64_t, INT64);
    CHECK_ORDERED(__int128, INT128);
    CHECK_ORDERED(uint8_t, UINT8);
    CHECK_ORDERED(uint16_t, UINT16);
    CHECK_ORDERED(uint32_t, UINT32);
    CHECK_ORDERED(uint64_t, UINT64);
    CHECK_ORDERED(unsigned __int128, UINT128);
    CHECK_ORDERED(float, FLOAT32);
    CHECK_ORDERED(double, FLOAT64);
    CHECK_ORDERED(long double, FLOAT128);
    CHECK_OP(float complex, FLOAT32_COMPLEX, PROD, (a) * (b));
    CHECK_OP(double complex, FLOAT64_COMPLEX, PROD, (a) * (b));
    CHECK_OP(long double complex, FLOAT128_COMPLEX, PROD, (a) * (b));
    CHECK_OP(int32_t, INT32, MIN, a < b ? a : b);
    CHECK_OP(int32_t, INT32, LAND, (a) && (b));
    CHECK_OP(int32_t, INT32, LOR, a || b);
    CHECK_OP(int32_t, INT32, LXOR, !a != !b);
    CHECK_OP(int32_t, INT32, BAND, (a) & (b));
    CHECK_OP(int32_t, INT32, BOR, a | b);
    CHECK_OP(int32_t, INT32, BXOR, a ^ b);

    double mine = me, mean;
    reduce_one(&mine, &mean, UCC_DT_FLOAT64, UCC_OP_AVG);
    CHECK(mean == (ranks - 1) / 2.0);

    enum { F16_ONE = 0x3C00, F16_THREE = 0x4200, BF16_ONE = 0x3F80, BF16_THREE = 0x4040 };
    uint16_t half;
    reduce_one(&(uint16_t){F16_ONE}, &half, UCC_DT_FLOAT16, UCC_OP_SUM);
    CHECK(half == F16_THREE);
    reduce_one(&(uint16_t){BF16_ONE}, &half, UCC_DT_BFLOAT16, UCC_OP_SUM);
    CHECK(half == BF16_THREE);

    float wider = 0;
    half = BF16_ONE;
    ucc_coll_args_t args = allreduce(&half, &wider, 1, UCC_DT_BFLOAT16);
    args.coll_type = UCC_COLL_TYPE_REDUCE;
    args.dst.info.datatype = UCC_DT_FLOAT32;
    OK(finish(post(args, team)));
    CHECK(wider == (me == 0 ? ranks : 0));
    destroy_team(team);
}

/* A generic type of int32_t that is stored as it is packed, so that the model's buffers serve. */
struct state {
    char *bytes;
    size_t size;
};
static int open_states, packed_pieces;

static void *start_unpack(void *unused, void *buffer, size_t count) {
    (void)unused;
    struct state *state = malloc(sizeof *state);
    *state = (struct state){buffer, count * sizeof(int32_t)};
    open_states++;
    return state;
}

static void *start_pack(void *unused, const void *buffer, size_t count) {
    return start_unpack(unused, (void *)buffer, count);
}
static size_t packed_size(void *state) { return ((struct state *)state)->size; }

/* It may do less than it is asked. */
static size_t pack(void *state, size_t offset, void *into, size_t length) {
    CHECK(offset + length <= packed_size(state));
    length = length < 1000 ? length : 1000;
    memcpy(into, ((struct state *)state)->bytes + offset, length);
    packed_pieces++;
    return length;
}

static ucc_status_t unpack(void *state, size_t offset, const void *from, size_t length) {
    CHECK(offset + length <= packed_size(state));
    memcpy(((struct state *)state)->bytes + offset, from, length);
    return UCC_OK;
}

static void close_state(void *state) {
    open_states--;
    free(state);
}

/* The context is a function that combines two elements. */
static ucc_status_t reduce(const ucc_reduce_cb_params_t *params) {
    int32_t (*combine)(int32_t, int32_t) = params->cb_ctx;
    for (size_t index = 0; index < params->count; index++) {
        int32_t result = ((int32_t *)params->src1)[index];
        for (size_t vector = 0; vector < params->n_vectors; vector++)
            result = combine(result, ((int32_t *)((char *)params->src2 + vector * params->stride))[index]);
        ((int32_t *)params->dst)[index] = result;
    }
    return UCC_OK;
}

static ucc_datatype_t generic_type(uint64_t flags, int32_t (*combine)(int32_t, int32_t)) {
    ucc_generic_dt_ops_t ops = {UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                flags | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
                                sizeof(int32_t),
                                start_pack,
                                start_unpack,
                                packed_size,
                                pack,
                                unpack,
                                close_state,
                                {reduce, combine}};
    ucc_datatype_t datatype;
    OK(ucc_dt_create_generic(&ops, NULL, &datatype));
    return datatype;
}

static int32_t add(int32_t left, int32_t right) { return left + right; }

static void run_with_type(struct call *call, uint64_t flags) {
    ucc_coll_args_t args = describe(call);
    ucc_datatype_t datatype = generic_type(flags, add);
    ucc_datatype_t *fields[] = {&args.src.info.datatype, &args.src.info_v.datatype, &args.dst.info.datatype,
                                &args.dst.info_v.datatype};
    for (int field = 0; field < LENGTH(fields); field++)
        if (*fields[field] == UCC_DT_INT32)
            *fields[field] = datatype;
    ucc_coll_req_h request = post(args, team);
    ucc_dt_destroy(datatype);
    OK(await(request));
    CHECK(open_states == 0);
    OK(ucc_collective_finalize(request));
    check_result(call);
    free_call(call);
}

static void generic(void) {
    team = open_world();
    for (int packs = 0; packs < 2; packs++) {
        for (int size = -1; size < LENGTH(block_sizes); size++) {
            struct call calls[2 * UCC_KINDS];
            make_team_calls(calls, size < 0 ? 0 : block_sizes[size], team);
            for (int index = 0; index < LENGTH(calls); index++)
                run_with_type(&calls[index], packs ? 0 : UCC_GENERIC_DT_OPS_FLAG_CONTIG);
        }
        CHECK((packed_pieces > 0) == packs);
    }
    destroy_team(team);
}

/* Joins decimal digits: it is associative, and not commutative. */
static int32_t join(int32_t left, int32_t right) {
    for (int32_t rest = right; rest > 0; rest /= 10)
        left *= 10;
    return left + right;
}

static void rank_order(void) {
    team = open_world();
    int32_t digit = me + 1, number, expected = 0;
    ucc_datatype_t datatype = generic_type(UCC_GENERIC_DT_OPS_FLAG_CONTIG, join);
    reduce_one(&digit, &number, datatype, UCC_OP_SUM);
    for (int rank = 0; rank < ranks; rank++)
        expected = join(expected, rank + 1);
    CHECK(number == expected);
    ucc_dt_destroy(datatype);
    destroy_team(team);
}

SCENARIOS(SCENARIO(predefined), SCENARIO(generic), SCENARIO(rank_order))
