#include "kernels/recurrent.h"
#include "simd/vector.h"

/* In scratch, each member of the band has these vectors of `width` floats, one after another. */
enum { GATES = 0, STATE = 4, MEMORY, SPARE, SLOTS = RECURRENT_SLOTS };

typedef struct {
    const recurrent_args *args;
    float *slots, *extra;
    size_t rows, width;
} band;

void KERNEL(pack_recurrent)(const pack_recurrent_args *args, const worker *self)
{
    const size_t hidden = args->layer.hidden, width = round_up(hidden, RECURRENT_PAD);
    const span mine = share(self, args->layer.gates * width, LANES);
    for (size_t first = mine.first; first < mine.end; first += LANES)
        for (size_t k = 0; k < hidden; k++) {
            const size_t gate = first / width, column = size_min(first % width, hidden);
            const float *source = args->layer.weights + (k * args->layer.gates + gate) * hidden + column;
            vf_store(args->target + first * hidden + k * LANES, vf_load_some(source, size_min(LANES, hidden - column)));
        }
}

/* Each sum takes its products in order, so the tile's shape changes nothing. */
INLINE void multiply_tile(float *sums, const float *states, const float *panel, size_t depth, size_t step, int rows,
                          int panels)
{
    vf tile[4];
    UNROLLED for (int i = 0; i < rows * panels; i++)
        tile[i] = vf_load(sums + i / panels * step + i % panels * LANES);
    for (size_t k = 0; k < depth; k++)
        UNROLLED for (int i = 0; i < rows * panels; i++)
            tile[i] = vf_Fma(vf_splat(states[i / panels * step + k]), vf_load(panel + (i % panels * depth + k) * LANES),
                             tile[i]);
    UNROLLED for (int i = 0; i < rows * panels; i++)
        vf_store(sums + i / panels * step + i % panels * LANES, tile[i]);
}

/* Adds one slot times the weights of some gates to the slots from `into` on. */
static void multiply(const band *at, size_t into, size_t from, size_t first_gate, size_t gates)
{
    const size_t depth = at->args->hidden, step = SLOTS * at->width;
    for (size_t column = 0; column < gates * at->width; column += 2 * LANES) {
        const float *panel = at->args->panels + (first_gate * at->width + column) * depth;
        const float *states = at->slots + from * at->width;
        float *sums = at->slots + into * at->width + column;
        size_t row = 0;
        for (; row + 4 <= at->rows; row += 4)
            for (size_t half = 0; half < 2 * LANES; half += LANES)
                multiply_tile(sums + row * step + half, states + row * step, panel + half * depth, depth, step, 4, 1);
        for (; row < at->rows; row++)
            multiply_tile(sums + row * step, states + row * step, panel, depth, step, 1, 2);
    }
}

static float *slot(const band *at, size_t row, size_t which) { return at->slots + (row * SLOTS + which) * at->width; }

/* target = a * b, plus c if there is one. */
static void multiply_add(const band *at, float *target, const float *a, const float *b, const float *c)
{
    for (size_t i = 0; i < at->width; i += LANES)
        vf_store(target + i, vf_Fma(vf_load(a + i), vf_load(b + i), c ? vf_load(c + i) : vf_splat(0)));
}

static void advance_rnn(const band *at)
{
    multiply(at, GATES, STATE, 0, 1);
    for (size_t row = 0; row < at->rows; row++)
        at->args->activate[0](slot(at, row, STATE), slot(at, row, GATES), at->width);
}

static void advance_gru(const band *at)
{
    enum { UPDATE, RESET, NEW };
    multiply(at, UPDATE, STATE, UPDATE, 2);
    for (size_t row = 0; row < at->rows; row++) {
        at->args->activate[0](slot(at, row, UPDATE), slot(at, row, UPDATE), 2 * at->width);
        if (at->args->extra)
            copy_bytes(slot(at, row, SPARE), at->extra, at->width * sizeof(float));
        else
            multiply_add(at, slot(at, row, SPARE), slot(at, row, RESET), slot(at, row, STATE), NULL);
    }
    multiply(at, at->args->extra ? SPARE : NEW, at->args->extra ? STATE : SPARE, NEW, 1);
    for (size_t row = 0; row < at->rows; row++) {
        float *new = slot(at, row, NEW), *state = slot(at, row, STATE);
        if (at->args->extra)
            multiply_add(at, new, slot(at, row, RESET), slot(at, row, SPARE), new);
        at->args->activate[1](new, new, at->width);
        for (size_t i = 0; i < at->width; i += LANES) {
            const vf update = vf_load(slot(at, row, UPDATE) + i), fresh = vf_Sub(vf_splat(1), update);
            vf_store(state + i, vf_Fma(fresh, vf_load(new + i), vf_Mul(update, vf_load(state + i))));
        }
    }
}

static void advance_lstm(const band *at)
{
    enum { ENTER, LEAVE, FORGET, NEW };
    multiply(at, GATES, STATE, 0, 4);
    for (size_t row = 0; row < at->rows; row++) {
        float *memory = slot(at, row, MEMORY), *leave = slot(at, row, LEAVE), *new = slot(at, row, NEW);
        for (size_t which = ENTER; which <= FORGET; which += FORGET - ENTER) {
            float *gate = slot(at, row, which);
            if (at->args->extra)
                multiply_add(at, gate, at->extra + which * at->width, memory, gate);
            at->args->activate[0](gate, gate, at->width);
        }
        at->args->activate[1](new, new, at->width);
        multiply_add(at, new, slot(at, row, ENTER), new, NULL);
        multiply_add(at, memory, slot(at, row, FORGET), memory, new);
        if (at->args->extra)
            multiply_add(at, leave, at->extra + LEAVE * at->width, memory, leave);
        at->args->activate[0](leave, leave, at->width);
        at->args->activate[2](new, memory, at->width);
        multiply_add(at, slot(at, row, STATE), leave, new, NULL);
    }
}

/* Copies vectors of `hidden` floats, which are `step` apart, into consecutive slots. */
static void load_slots(const band *at, float *slots, const float *source, size_t count, size_t step)
{
    for (size_t i = 0; i < count; i++)
        copy_bytes(slots + i * at->width, source + i * step, at->args->hidden * sizeof(float));
}

static void run_band(const band *at, size_t first)
{
    const recurrent_args *args = at->args;
    const size_t hidden = args->hidden, layer = args->batch * hidden, states = args->cell == CELL_LSTM ? 2 : 1;
    const size_t history = args->steps * layer;
    const float *before = args->start + first * hidden;
    size_t state_step = layer;
    for (size_t row = 0; row < at->rows; row++)
        load_slots(at, slot(at, row, STATE), before + row * hidden, states, state_step);
    for (size_t turn = 0; turn < args->steps; turn++) {
        const size_t time = args->reverse ? args->steps - 1 - turn : turn;
        float *after = args->target + time * layer + first * hidden;
        for (size_t row = 0; row < at->rows; row++) {
            const float *source = args->source + (time * layer + (first + row) * hidden) * args->cell;
            load_slots(at, slot(at, row, GATES), source, args->cell, hidden);
        }
        (args->cell == CELL_LSTM ? advance_lstm : args->cell == CELL_GRU ? advance_gru : advance_rnn)(at);
        for (size_t row = 0; row < at->rows; row++) {
            if ((int64_t)time >= args->lengths[first + row])
                load_slots(at, slot(at, row, STATE), before + row * hidden, states, state_step);
            for (size_t i = 0; i < states; i++)
                copy_bytes(after + i * history + row * hidden, slot(at, row, STATE + i), hidden * sizeof(float));
        }
        before = after, state_step = history;
    }
}

void KERNEL(recurrent)(const recurrent_args *args, const worker *self)
{
    const size_t width = round_up(args->hidden, RECURRENT_PAD), extras = args->cell == CELL_LSTM ? 3 : 1;
    const span mine = share(self, args->batch, 1);
    band at = {args, (float *)self->scratch + RECURRENT_EXTRAS * width, (float *)self->scratch, 0, width};
    for (size_t first = mine.first; first < mine.end; first += RECURRENT_BAND) {
        at.rows = size_min(RECURRENT_BAND, mine.end - first);
        /* Stale bytes in the padding could be subnormal, and slow. */
        fill_bytes(self->scratch, 0, (RECURRENT_EXTRAS + at.rows * SLOTS) * width * sizeof(float));
        if (args->extra)
            load_slots(&at, at.extra, args->extra, extras, args->hidden);
        run_band(&at, first);
    }
}
