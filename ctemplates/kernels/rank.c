#include "kernels/rank_keys.h"

/* Merges two sorted runs that lie one after the other, as far as `wanted` items. The first run wins ties. */
static void merge(ranked *target, const ranked *items, size_t middle, size_t end, size_t wanted)
{
    size_t left = 0, right = middle, done = 0;
    while (left < middle && right < end && done < wanted) {
        const size_t is_right = items[right].key < items[left].key;
        target[done++] = items[left + ((right - left) & -is_right)]; /* a branch would be mispredicted */
        right += is_right, left += 1 - is_right;
    }
    for (const ranked *rest = items + (left < middle ? left : right); done < wanted; done++)
        target[done] = *rest++;
}

/* Stable. `spare` is as long as `items`. */
static void sort(ranked *items, ranked *spare, size_t count)
{
    ranked *from = items, *to = spare;
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t first = 0; first < count; first += 2 * run) {
            const size_t end = size_min(2 * run, count - first);
            merge(to + first, from + first, size_min(run, end), end, end);
        }
        ranked *merged = to;
        to = from, from = merged;
    }
    if (from != items)
        copy_bytes(items, from, count * sizeof(ranked));
}

/* The best so far set a bar. What clears it is collected, sorted and merged in, which raises the bar. */
void KERNEL(top_k)(const top_k_args *args, const worker *self)
{
    if (args->count > args->size) {
        raise_fault(self);
        return;
    }
    const span mine = share(self, args->count ? args->rows : 0, 1);
    for (size_t row = mine.first; row < mine.end; row++) {
        const uint8_t *source = (const uint8_t *)args->source + row * args->row_bytes;
        ranked *best = (ranked *)self->scratch, *spare = best + args->count + args->batch;
        for (size_t next = 0, kept = 0; next < args->size;) {
            const uint64_t bar = kept == args->count ? best[kept - 1].key : UINT64_MAX;
            const size_t found = args->scan(source, &next, args->size, bar, best + kept, args->batch);
            const size_t wanted = size_min(args->count, kept + found);
            sort(best + kept, spare, found);
            merge(spare, best, kept, kept + found, wanted);
            ranked *merged = spare;
            spare = best, best = merged, kept = wanted;
        }
        for (size_t i = 0; i < args->count; i++)
            args->target[row * args->count + i] = (int64_t)best[i].index;
    }
}

/* Boxes, one in each lane. */
typedef struct {
    float low[2][LANES], high[2][LANES], area[LANES];
} box_lanes;

/* Writes a box into a lane. Its area is NaN if a corner is. */
static void place_box(box_lanes *lanes, size_t lane, const float *corners)
{
    for (int axis = 0; axis < 2; axis++) {
        const float a = corners[axis], b = corners[axis + 2];
        lanes->low[axis][lane] = a < b ? a : b;
        lanes->high[axis][lane] = a < b ? b : a;
    }
    lanes->area[lane] = __builtin_fabsf(corners[2] - corners[0]) * __builtin_fabsf(corners[3] - corners[1]);
}

/* Whether the box that follows the first `count` overlaps one of them too much. */
static int is_suppressed(const box_lanes *boxes, size_t count, float overlap)
{
    const box_lanes *own = boxes + count / LANES;
    const size_t lane = count % LANES;
    for (const box_lanes *kept = boxes; kept <= own; kept++) {
        vf shared = vf_splat(1);
        UNROLLED for (int axis = 0; axis < 2; axis++) {
            const vf low = vf_Max(vf_load(kept->low[axis]), vf_splat(own->low[axis][lane]));
            const vf high = vf_Min(vf_load(kept->high[axis]), vf_splat(own->high[axis][lane]));
            shared = vf_Mul(shared, vf_Max(vf_splat(0), vf_Sub(high, low)));
        }
        const vf either = vf_Sub(vf_Add(vf_load(kept->area), vf_splat(own->area[lane])), shared);
        const vf exceeds = vf_Less(vf_splat(overlap), vf_Div(shared, either));
        if (vf_any(kept < own ? exceeds : vf_And(exceeds, vf_first_lanes(lane))))
            return 1;
    }
    return 0;
}

void KERNEL(suppress)(const suppress_args *args, const worker *self)
{
    ranked *waiting = (ranked *)self->scratch;
    box_lanes *kept = (box_lanes *)(waiting + 2 * args->size);
    const float overlap = *args->overlap, floor = *args->floor;
    const span mine = share(self, args->images * args->classes, 1);
    for (size_t row = mine.first; row < mine.end; row++) {
        const float *scores = args->scores + row * args->size;
        const float *boxes = args->boxes + row / args->classes * args->size * 4;
        int64_t *target = args->target + row * args->count;
        size_t candidates = 0, count = 0;
        for (size_t i = 0; i < args->size; i++)
            if (scores[i] > floor)
                waiting[candidates++] = (ranked){rank_key(NUMBER_TYPE('f', 4), COMBINE_MAX, (number){scores[i], 0}), i};
        sort(waiting, waiting + args->size, candidates);
        fill_bytes(kept, 0, ceil_div(size_min(candidates, args->count), LANES) * sizeof(box_lanes));
        for (size_t i = 0; i < candidates && count < args->count; i++) {
            place_box(kept + count / LANES, count % LANES, boxes + 4 * waiting[i].index);
            if (!is_suppressed(kept, count, overlap))
                target[count++] = (int64_t)waiting[i].index;
        }
        for (; count < args->count; count++)
            target[count] = -1;
    }
}
