/* Train a compiled model on MNIST, with no Python.
 *
 *     forno compile examples/model.py -o digits
 *     cc examples/train_digits.c -Idigits -Ldigits -ldigits -Wl,-rpath,"$PWD/digits" -o train_digits
 *     ./train_digits digits/weights.safetensors FOLDER 10 trained.safetensors
 *
 * FOLDER holds MNIST's four IDX files, unzipped.
 */

#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

enum { PIXELS = 784, BATCH = 20 };

typedef struct {
    int64_t count;
    float *images;
    int32_t *labels;
} Digits;

static void quit(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + 1);
    if (!memory) quit("train_digits", "out of memory");
    return memory;
}

/* The bytes of an IDX file of labels (rank 1) or images (rank 3). */
static unsigned char *read_idx(const char *folder, const char *part, int rank, int64_t *count) {
    char path[4096];
    unsigned char head[16];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte", folder, part, rank == 1 ? "labels" : "images", rank);
    FILE *file = fopen(path, "rb");
    if (!file) quit(path, "cannot open it");
    if (fread(head, 4 + 4 * rank, 1, file) != 1 || head[2] != 8 || head[3] != rank) quit(path, "not an IDX file");
    *count = (int64_t)head[4] << 24 | head[5] << 16 | head[6] << 8 | head[7];
    size_t size = *count * (rank == 1 ? 1 : PIXELS);
    unsigned char *bytes = allocate(size);
    if (fread(bytes, 1, size, file) != size) quit(path, "cut short");
    fclose(file);
    return bytes;
}

static Digits read_digits(const char *folder, const char *part) {
    int64_t count, label_count;
    unsigned char *pixels = read_idx(folder, part, 3, &count), *labels = read_idx(folder, part, 1, &label_count);
    if (!count || count != label_count) quit(folder, "it needs some images, and a label for each");
    Digits digits = {count, allocate(count * PIXELS * sizeof(float)), allocate(count * sizeof(int32_t))};
    for (int64_t at = 0; at < count * PIXELS; at++) digits.images[at] = pixels[at] / 255.0f;
    for (int64_t at = 0; at < count; at++) digits.labels[at] = labels[at];
    free(pixels);
    free(labels);
    return digits;
}

static digits_model *model;

static void check(int status) {
    if (status != DIGITS_OK) quit("digits", digits_error(model));
}

int main(int count, char **words) {
    if (count != 5) quit("usage", "train_digits WEIGHTS FOLDER EPOCHS TRAINED_WEIGHTS");
    Digits training = read_digits(words[2], "train"), test = read_digits(words[2], "t10k");
    check(digits_create(&model, words[1], 0, 0));

    for (int epoch = 1; epoch <= atoi(words[3]); epoch++) {
        double total = 0;
        for (int64_t first = 0; first < training.count; first += BATCH) {
            int64_t rows = training.count - first < BATCH ? training.count - first : BATCH;
            float loss;
            check(digits_train(model, rows, training.images + first * PIXELS, training.labels + first, &loss));
            total += (double)loss * rows;
        }
        printf("epoch %d: loss %.6f\n", epoch, total / training.count);
    }

    int64_t *guesses = allocate(test.count * sizeof(int64_t)), right = 0;
    check(digits_predict(model, test.count, test.images, guesses, test.count, NULL));
    for (int64_t at = 0; at < test.count; at++) right += guesses[at] == test.labels[at];
    printf("accuracy %.2f%%\n", 100.0 * right / test.count);

    check(digits_save(model, words[4]));
    digits_free(model);
    return 0;
}
