/* Reads an 8x8 picture of a digit from standard input, and prints which digit it is.
 * The weights are linked in and all memory is static, as on a small board. */
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { PIXELS = 8 * 8, DIGITS = 10 };

static _Alignas(OCTAVO_ALIGNMENT) uint8_t prepared[MODEL_PREPARED_BYTES];
static _Alignas(OCTAVO_ALIGNMENT) uint8_t workspace[MODEL_WORKSPACE_BYTES(1)];

/* Each pixel is one character, from paper to ink. Anything else, such as the end of a line, is skipped. */
static int read_picture(float image[PIXELS])
{
    static const char shades[] = ".:+*#";
    int count = 0;
    for (int c; count < PIXELS && (c = getchar()) > 0;)
        if (strchr(shades, c))
            image[count++] = (float)(strchr(shades, c) - shades) / (float)(strlen(shades) - 1);
    return count == PIXELS;
}

int main(void)
{
    float image[PIXELS], logits[DIGITS];
    if (!read_picture(image)) {
        fputs("error: the picture must be 8 lines of 8 characters out of .:+*#\n", stderr);
        return 2;
    }

    octavo_model model;
    const octavo_context context = {.workspace = workspace, .workspace_bytes = sizeof workspace};
    const octavo_error *error = model_prepare(&model, model_weights, MODEL_WEIGHTS_BYTES, prepared, NULL);
    if (!error)
        error = model_run(&model, &(model_inputs){.image = image}, &(model_outputs){.logits = logits}, NULL, &context);
    if (error) {
        fprintf(stderr, "error: %s\n", error->message);
        return 1;
    }

    int best = 0;
    for (int digit = 1; digit < DIGITS; digit++)
        if (logits[digit] > logits[best])
            best = digit;
    printf("%d\n", best);
    return 0;
}
