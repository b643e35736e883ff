/* Calls a model that gives x * x and some noise, while this thread flushes subnormal numbers and
   rounds upward. Writes the results of: a call, two calls after seeding, and one after seeding
   again, which flushes if it can. With BUNDLE the model is linked in, and otherwise loaded.

   usage: seeds_and_modes WEIGHTS_OR_ARTIFACT */
#include <assert.h>
#include <fenv.h>
#include <stdio.h>

static float x[2] = {1e-20f, 1.1f};
static float results[2][2];

#ifdef BUNDLE
#include "model.h"

static _Alignas(64) char weights[MODEL_WEIGHT_BYTES + 1], workspace[4096];

static void load(const char* path) {
  FILE* file = fopen(path, "rb");
  assert(file != NULL && fread(weights, 1, sizeof weights, file) == MODEL_WEIGHT_BYTES);
}
static void set_seed(uint64_t seed) { model_set_seed(seed); }
static void flush(void) {}
static void run(void) {
  void* inputs[] = {x};
  void* outputs[] = {results[0], results[1]};
  model_extents extents;
  assert(model_run(weights, NULL, inputs, outputs, workspace, &extents) == 0);
}
#else
#include <insitu/runtime.h>

static insitu_model* model;

static void load(const char* path) { assert(insitu_model_load(path, 2, &model) == INSITU_OK); }
static void set_seed(uint64_t seed) { insitu_set_seed(seed); }
static void flush(void) { assert(insitu_model_flush_subnormals(model, 1) == INSITU_OK); }
static void run(void) {
  int64_t shape[] = {2};
  const DLTensor input = {x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  DLTensor outputs[] = {input, input};
  outputs[0].data = results[0];
  outputs[1].data = results[1];
  assert(insitu_model_run(model, &input, outputs, NULL, 0, NULL) == INSITU_OK);
}
#endif

static void call(void) {
  run();
  assert(fwrite(results, sizeof results, 1, stdout) == 1);
}

int main(int argc, char** argv) {
  assert(argc == 2);
  load(argv[1]);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#endif
  fesetround(FE_UPWARD);
  call();
  set_seed(7);
  call();
  call();
  set_seed(7);
  flush();
  call();
  volatile float tiny = 1e-20f, one = 1;
  assert(tiny * tiny == 0 && one + tiny > one);
  return 0;
}
