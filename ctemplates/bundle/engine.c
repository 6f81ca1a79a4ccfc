#include "engine.h"
#include "simd/cpu.h"

enum { HEADER_BYTES = OCTAVO_ALIGNMENT }; /* of weights.bin */

static const octavo_error
    wrong_length = {OCTAVO_BAD_WEIGHTS, "the weights have the wrong length: they are truncated, or another model's"},
    wrong_content = {OCTAVO_BAD_WEIGHTS, "the weights have the wrong checksum: they are damaged, or another model's"},
    misaligned = {OCTAVO_BAD_MEMORY, "the weights, prepared memory and workspace must be given, aligned to 64 bytes"},
    cramped = {OCTAVO_BAD_MEMORY, "the workspace is too small for this model on this many threads"},
    unprepared = {OCTAVO_BAD_MEMORY, "the model has not been prepared"};

typedef struct {
    frame memory;
    uint8_t *scratch;
    size_t scratch_bytes;
    const step *current;
    size_t parts;
    int fault;
    size_t next_step;
} walk;

static void run_part(void *argument, size_t part)
{
    walk *at = argument;
    const worker self = {part, at->parts, at->scratch + part * at->scratch_bytes, &at->fault, &at->next_step};
    /* Any library in the process may have made this thread flush tiny numbers to zero, or round another way. */
    const float_mode before = enter_standard_floats();
    at->current->run(&at->memory, at->current->at, &self);
    restore_floats(before);
}

static void run_step(walk *at, const step *current, octavo_threads *threads)
{
    at->current = current;
    at->parts = threads && current->parallel ? threads->count : 1;
    if (at->parts > 1)
        threads->run(threads, run_part, at);
    else
        run_part(at, 0);
}

static int is_aligned(const void *address) { return address && (uintptr_t)address % OCTAVO_ALIGNMENT == 0; }

/* Fletcher's two sums, over 32-bit words. A big-endian CPU fails this too, as it should. */
static int has_checksum(const uint32_t *words, size_t count, const uint64_t expected[2])
{
    uint64_t sum = 0, sum_of_sums = 0;
    for (size_t i = 0; i < count; i += 4) {
        sum_of_sums += sum += words[i];
        sum_of_sums += sum += words[i + 1];
        sum_of_sums += sum += words[i + 2];
        sum_of_sums += sum += words[i + 3];
    }
    return sum == expected[0] && sum_of_sums == expected[1];
}

const octavo_error *KERNEL(engine_prepare)(const description *about, octavo_model *model, const void *weights,
                                           size_t weight_bytes, void *prepared, octavo_threads *threads)
{
    *model = (octavo_model){0};
    const unsigned features = cpu_features();
    const program *chosen = about->programs;
    while (chosen->needs & ~features)
        if (++chosen == about->programs + about->program_count)
            return &about->unsupported;
    if (!is_aligned(weights) || !is_aligned(prepared))
        return &misaligned;
    if (weight_bytes != about->weight_bytes)
        return &wrong_length;
    if (!has_checksum(weights, weight_bytes / sizeof(uint32_t), about->checksum))
        return &wrong_content;

    const uint8_t *const arrays = (const uint8_t *)weights + HEADER_BYTES;
    walk at = {.memory = {.weights = arrays, .prepared = prepared}, .scratch = prepared /* unused, but not NULL */};
    for (size_t i = 0; i < chosen->schedule->preparation_count; i++)
        run_step(&at, &chosen->schedule->preparation[i], threads);
    *model = (octavo_model){chosen->target, chosen, arrays, prepared};
    return NULL;
}

const octavo_error *KERNEL(engine_run)(const octavo_model *model, const void *const *inputs, void *const *outputs,
                                       int64_t *sizes, stream_cache *caches, const octavo_context *context)
{
    const program *chosen = model->program;
    const size_t parts = context->threads ? size_max(1, context->threads->count) : 1;
    if (!chosen)
        return &unprepared;
    if (!is_aligned(context->workspace))
        return &misaligned;
    if (context->workspace_bytes < chosen->arena_bytes + parts * chosen->scratch_bytes)
        return &cramped;

    /* The arena comes last, so that what a small run touches lies together. */
    uint8_t *scratch = context->workspace, *arena = scratch + parts * chosen->scratch_bytes;
    walk at = {.memory = {model->weights, model->prepared, arena, inputs, outputs, sizes, caches, caches != NULL},
               .scratch = scratch,
               .scratch_bytes = chosen->scratch_bytes};
    for (size_t i = 0; context->clock && i < chosen->schedule->step_count; i++)
        context->step_times[i] = 0;
    while (at.next_step < chosen->schedule->step_count) {
        const size_t i = at.next_step++;
        const int64_t start = context->clock ? context->clock() : 0;
        run_step(&at, &chosen->schedule->steps[i], context->threads);
        if (context->clock)
            context->step_times[i] += context->clock() - start;
        if (at.fault) {
            const step_fault *fault = chosen->faults;
            while (fault->step != i && fault->step != SIZE_MAX)
                fault++;
            return &fault->error;
        }
    }
    return NULL;
}
