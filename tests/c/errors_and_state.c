/* Calls an artifact of `growing_cache` in tests/python/common/small_models.py, rightly and wrongly.
 */
#include <assert.h>
#include <insitu/runtime.h>
#include <stdio.h>
#include <string.h>

static int fails_with(insitu_status status, const char* text) {
  return status == INSITU_ERROR && strstr(insitu_last_error(), text) != NULL;
}

int main(int argc, char** argv) {
  insitu_model* model = NULL;
  assert(fails_with(insitu_model_load("absent.insitu", 1, &model), "absent.insitu"));
  assert(insitu_last_error_code() == INSITU_CODE_NO_SUCH_FILE);
  assert(fails_with(insitu_model_load_memory("nonsense", 8, 1, &model), "not an insitu artifact"));
  assert(insitu_last_error_code() == INSITU_CODE_INVALID_FILE);
  assert(fails_with(insitu_model_load(NULL, 1, &model), "'path' is NULL"));
  assert(argc == 2 && insitu_model_load_mmap(argv[1], 2, &model) == INSITU_OK);
  assert(strcmp(insitu_model_metadata(model, "labels"), "a,b") == 0);
  assert(insitu_model_metadata(model, "absent") == NULL);
  insitu_model_free(model);
  assert(insitu_model_load(argv[1], 2, &model) == INSITU_OK);
  /* This empties the file, which the model must not need any more. */
  assert(fclose(fopen(argv[1], "w")) == 0);
  assert(insitu_model_input(model, 1)->carried && insitu_model_input(model, 2) == NULL);
  size_t bytes = 0;
  const insitu_size one_size = {"batch", 1};
  assert(fails_with(insitu_model_workspace_size(model, &one_size, 1, &bytes), "'step' is missing"));

  int64_t ids[] = {1, 9, 4, 9};
  int64_t ids_shape[] = {2, 1};
  int64_t every_other[] = {2, 1};
  float total[6];
  int64_t total_shape[] = {2, 3};
  DLTensor inputs[2] = {{ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, ids_shape, every_other, 0}};
  DLTensor outputs[2] = {{total, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, total_shape, NULL, 0}};
  assert(fails_with(insitu_model_run(model, inputs, outputs, NULL, 0, NULL), "needs a state"));
  insitu_state* state = NULL;
  assert(insitu_state_new(model, &state) == INSITU_OK);
  assert(insitu_model_run(model, inputs, outputs, NULL, 0, state) == INSITU_OK);
  assert(total[0] == 0 && total[3] == 0.5f && insitu_state_length(state) == 1);

  total_shape[1] = 2;
  assert(fails_with(insitu_model_run(model, inputs, outputs, NULL, 0, state), "float32[2, 2]"));
  assert(insitu_last_error_code() == INSITU_CODE_INVALID_ARGUMENT);
  total_shape[1] = 3;
  outputs[0].data = ids;
  assert(fails_with(insitu_model_run(model, inputs, outputs, NULL, 0, state), "overlaps input"));
  inputs[0].device.device_type = kDLCUDA;
  assert(fails_with(insitu_model_run(model, inputs, outputs, NULL, 0, state), "CPU's memory"));
  inputs[0].device.device_type = kDLCPU;

  DLManagedTensor* results[2];
  assert(insitu_model_run_allocating(model, inputs, results, state) == INSITU_OK);
  assert(((float*)results[0]->dl_tensor.data)[3] == 1 && results[1] == NULL);
  results[0]->deleter(results[0]);
  assert(fails_with(insitu_model_run_allocating(model, inputs, results, state), "at most 2"));

  DLManagedTensor* saved = NULL;
  assert(insitu_state_read(state, "cache", &saved) == INSITU_OK && saved->dl_tensor.shape[1] == 2);
  assert(insitu_state_rewind(state, 0) == INSITU_OK && insitu_state_length(state) == 0);
  assert(insitu_state_write(state, "cache", &saved->dl_tensor) == INSITU_OK);
  assert(insitu_state_length(state) == 2);
  saved->deleter(saved);

  /* The first state is full, so a batch with it fails, and the second stays empty. */
  insitu_state* other = NULL;
  assert(insitu_state_new(model, &other) == INSITU_OK);
  DLManagedTensor* more[2];
  const insitu_call calls[] = {{inputs, more, other}, {inputs, results, state}};
  size_t failed = 0;
  assert(fails_with(insitu_model_run_many(model, calls, 2, &failed), "call 1: "));
  assert(failed == 1 && more[0] == NULL && insitu_state_length(other) == 0);
  assert(insitu_state_rewind(state, 1) == INSITU_OK);
  assert(insitu_model_run_many(model, calls, 2, NULL) == INSITU_OK);
  assert(((float*)more[0]->dl_tensor.data)[3] == 0.5f && insitu_state_length(other) == 1);
  assert(((float*)results[0]->dl_tensor.data)[3] == 1 && insitu_state_length(state) == 2);
  more[0]->deleter(more[0]);
  results[0]->deleter(results[0]);
  insitu_state_free(other);
  insitu_model_free(model);
  insitu_state_free(state);
  return 0;
}
