/* Calls a bundle of fixed sizes that has one input and one output.

   usage: bundle_on_files WEIGHTS INPUT OUTPUT_BYTES > OUTPUT */
#include <stdio.h>

#include "model.h"

static void* allocate(size_t bytes) { return aligned_alloc(64, (bytes + 64) / 64 * 64); }

static void* read_file(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL || fseek(file, 0, SEEK_END) != 0) exit(2);
  const size_t bytes = (size_t)ftell(file);
  void* data = allocate(bytes);
  if (fseek(file, 0, SEEK_SET) != 0 || fread(data, 1, bytes, file) != bytes) exit(2);
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const size_t output_bytes = strtoul(argv[3], NULL, 10);
  void* inputs[] = {read_file(argv[2])};
  void* outputs[] = {allocate(output_bytes)};
  model_extents extents;
  if (model_measure(NULL, 1, &extents) != 0) return 1;
  void* workspace = allocate((size_t)extents.workspace_bytes);
  if (model_run(read_file(argv[1]), NULL, inputs, outputs, workspace, &extents) != 0) return 1;
  return fwrite(outputs[0], 1, output_bytes, stdout) != output_bytes;
}
