/* Calls a bundle of examples/classifier.relax, with nothing but libc and libm.

   usage: bundle DIR/model.weights */
#include <stdio.h>

#include "model.h"

enum { ROWS = 5 };

static void* allocate(size_t bytes) { return aligned_alloc(64, (bytes + 64) / 64 * 64); }

static float* pattern(int count) {
  float* data = allocate(sizeof(float) * (size_t)count);
  for (int i = 0; i < count; ++i) data[i] = (float)(i % 7 - 3) / 4;
  return data;
}

int main(int argc, char** argv) {
  const size_t weight_bytes = MODEL_WEIGHT_BYTES;
  void* weights = allocate(weight_bytes);
  FILE* file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (file == NULL || fread(weights, 1, weight_bytes, file) != weight_bytes) return 2;

  const int64_t sizes[] = {ROWS};
  float chances[ROWS * 4];
  void* inputs[] = {pattern(ROWS * 16), pattern(16 * 32), pattern(32 * 4)};
  void* outputs[] = {chances};
  model_extents extents;
  int64_t status = model_measure(sizes, 1, &extents);
  if (status == 0) {
    void* workspace = allocate((size_t)extents.workspace_bytes);
    status = model_run(weights, sizes, inputs, outputs, workspace, &extents);
  }
  if (status != 0) {
    fprintf(stderr, "%s\n", model_message(status));
    return 1;
  }
  for (int i = 0; i < ROWS * 4; ++i) printf("%.7g%c", chances[i], i % 4 == 3 ? '\n' : ' ');
  return 0;
}
