/* Compares a batch with single calls, for artifacts of tests/python/common/ragged_models.py.
   usage: ragged_batch THREADS ARTIFACT... */
#include <assert.h>
#include <insitu/runtime.h>
#include <stdlib.h>
#include <string.h>

enum { kCalls = 9, kMostPorts = 8, kTurns = 2 };

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

/* A symbolic batch is 1, and any other symbolic dimension is `length`. */
static DLTensor random_input(const insitu_port* port, int64_t length, int64_t* shape) {
  for (int axis = 0; axis < port->ndim; ++axis)
    shape[axis] = port->shape[axis] >= 0 ? port->shape[axis] : axis == 0 ? 1 : length;
  DLTensor tensor = {NULL, {kDLCPU, 0}, port->ndim, port->dtype, shape, NULL, 0};
  tensor.data = malloc(bytes_of(&tensor));
  for (size_t i = 0; i < bytes_of(&tensor) / (port->dtype.bits / 8); ++i) {
    if (port->dtype.code == kDLInt) ((int64_t*)tensor.data)[i] = rand() % 40;
    if (port->dtype.code == kDLFloat) ((float*)tensor.data)[i] = (float)(rand() % 201 - 100) / 100;
  }
  return tensor;
}

static void compare_a_turn(const insitu_model* model, insitu_state* states[][2]) {
  static const int64_t lengths[] = {1, 2, 7, 45, 130};
  int64_t shapes[kCalls][2][3];
  DLTensor inputs[kCalls][kMostPorts];
  DLManagedTensor* outputs[kCalls][kMostPorts];
  insitu_call calls[kCalls];
  for (int i = 0; i < kCalls; ++i) {
    const int64_t length = lengths[rand() % 5];
    for (size_t port = 0; port < 2; ++port)
      inputs[i][port] = random_input(insitu_model_input(model, port), length, shapes[i][port]);
    calls[i] = (insitu_call){inputs[i], outputs[i], states[i][0]};
  }
  assert(insitu_model_run_many(model, calls, kCalls, NULL) == INSITU_OK);
  for (int i = 0; i < kCalls; ++i) {
    DLManagedTensor* alone[kMostPorts];
    assert(insitu_model_run_allocating(model, inputs[i], alone, states[i][1]) == INSITU_OK);
    const DLTensor* want = &alone[0]->dl_tensor;
    assert(bytes_of(&outputs[i][0]->dl_tensor) == bytes_of(want));
    assert(memcmp(outputs[i][0]->dl_tensor.data, want->data, bytes_of(want)) == 0);
    alone[0]->deleter(alone[0]);
    outputs[i][0]->deleter(outputs[i][0]);
    for (int port = 0; port < 2; ++port) free(inputs[i][port].data);
  }
}

int main(int argc, char** argv) {
  for (int file = 2; file < argc; ++file) {
    insitu_model* model;
    assert(insitu_model_load(argv[file], atoi(argv[1]), &model) == INSITU_OK);
    insitu_state* states[kCalls][2] = {{NULL}};
    for (int i = 0; i < 2 * kCalls && insitu_model_input_count(model) > 2; ++i)
      assert(insitu_state_new(model, &states[i / 2][i % 2]) == INSITU_OK);
    for (int turn = 0; turn < kTurns; ++turn) compare_a_turn(model, states);
    for (int i = 0; i < 2 * kCalls; ++i) insitu_state_free(states[i / 2][i % 2]);
    insitu_model_free(model);
  }
  return 0;
}
