/* Calls a model of float32 tensors in a workspace of the caller's own.

   usage: workspace MODEL.insitu [SIZE VALUE]...

   Each buffer has exactly the size that the model asks for, and ends at a page that faults. The
   workspace starts after such a page too, as nearly as its size allows. */
#define _DEFAULT_SOURCE
#include <insitu/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "count_allocations.h"

enum { MOST = 16 }; /* Of sizes, inputs, outputs and dimensions. */

static void check(insitu_status status) {
  if (status == INSITU_OK) return;
  fprintf(stderr, "%s\n", insitu_last_error());
  exit(1);
}

static void* between_guard_pages(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t inner = (bytes + page - 1) / page * page;
  char* start = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + page, inner, PROT_READ | PROT_WRITE) != 0) abort();
  return start + page + inner - bytes;
}

static size_t element_count(const DLTensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->ndim; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

static DLTensor make_tensor(const insitu_port* port, int64_t* shape) {
  DLTensor tensor = {NULL, {kDLCPU, 0}, port->ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
  float* data = tensor.data = between_guard_pages(element_count(&tensor) * sizeof(float));
  for (size_t i = 0; i < element_count(&tensor); ++i) data[i] = (float)((int)(i % 7) - 3) / 4;
  return tensor;
}

int main(int argc, char** argv) {
  if (argc < 2 || argc % 2 != 0 || argc / 2 > MOST) return 2;
  insitu_size sizes[MOST];
  const size_t size_count = (size_t)argc / 2 - 1;
  for (size_t i = 0; i < size_count; ++i) {
    sizes[i] = (insitu_size){argv[2 + 2 * i], atoll(argv[3 + 2 * i])};
  }

  insitu_model* model = NULL;
  check(insitu_model_load(argv[1], 0, &model));
  if (insitu_model_input_count(model) > MOST || insitu_model_output_count(model) > MOST) return 2;
  size_t workspace_bytes = 0;
  check(insitu_model_workspace_size(model, sizes, size_count, &workspace_bytes));
  void* workspace = between_guard_pages(workspace_bytes);

  DLTensor inputs[MOST], outputs[MOST];
  int64_t input_shapes[MOST][MOST], output_shapes[MOST][MOST];
  for (size_t i = 0; i < insitu_model_input_count(model); ++i) {
    const insitu_port* port = insitu_model_input(model, i);
    if (port->ndim > MOST) return 2;
    for (int axis = 0; axis < port->ndim; ++axis) {
      input_shapes[i][axis] = port->shape[axis];
      for (size_t k = 0; k < size_count; ++k) {
        if (strcmp(port->dim_names[axis], sizes[k].name) == 0)
          input_shapes[i][axis] = sizes[k].value;
      }
    }
    inputs[i] = make_tensor(port, input_shapes[i]);
  }
  for (size_t i = 0; i < insitu_model_output_count(model); ++i) {
    if (insitu_model_output(model, i)->ndim > MOST) return 2;
    check(insitu_model_output_shape(model, sizes, size_count, i, output_shapes[i]));
    outputs[i] = make_tensor(insitu_model_output(model, i), output_shapes[i]);
  }

  const long before = allocation_count();
  check(insitu_model_run(model, inputs, outputs, workspace, workspace_bytes, NULL));
  const long after = allocation_count();

  printf("workspace: %zu bytes\n", workspace_bytes);
  printf("allocations: %ld before the call, %ld in it\n", before, after - before);
  for (size_t i = 0; i < insitu_model_output_count(model); ++i) {
    printf("%s:", insitu_model_output(model, i)->name);
    for (size_t k = 0; k < element_count(&outputs[i]) && k < 8; ++k) {
      printf(" %.7g", ((float*)outputs[i].data)[k]);
    }
    printf("\n");
  }
  insitu_model_free(model);
  return 0;
}
