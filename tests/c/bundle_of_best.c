/* Prints the result of a bundle whose one output has a size that depends on data. */
#include <stdio.h>

#include "best.h"

int main(int argc, char** argv) {
  _Alignas(64) static char weights[BEST_WEIGHT_BYTES];
  if (argc != 2 || fread(weights, sizeof weights, 1, fopen(argv[1], "rb")) != 1) return 2;
  float x[40];
  for (int i = 0; i < 40; ++i) x[i] = (float)(i % 7 - 3) / 4;
  void* inputs[] = {x};
  void* outputs[] = {NULL};
  best_extents extents;
  if (best_measure(NULL, 1, &extents) != 0 || extents.dimensions[0] != -1) return 3;
  void* workspace = aligned_alloc(64, (size_t)extents.workspace_bytes);
  if (best_run(weights, NULL, inputs, outputs, workspace, &extents) != 0) return 4;
  for (int i = 0; i < extents.dimensions[0]; ++i) printf("%.9g ", ((float*)outputs[0])[i]);
  printf("\n%s", best_input_names[0]);
  free(outputs[0]);
  return 0;
}
