/* Continues a prompt greedily with a decoder whose caches stay in a state.

     insitu compile model.onnx --carry auto --last-position logits -o model.insitu
     decode model.insitu NEW_TOKENS TOKEN...

   The artifact holds one variant for a prompt and one for a step, and each call finds its own. */
#include <insitu/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void quit(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(insitu_status status) {
  if (status != INSITU_OK) quit(insitu_last_error());
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count, size);
  if (memory == NULL) quit("out of memory");
  return memory;
}

static DLTensor tensor(void* data, const insitu_port* port, int64_t* shape) {
  return (DLTensor){data, {kDLCPU, 0}, port->ndim, port->dtype, shape, NULL, 0};
}

int main(int argc, char** argv) {
  if (argc < 4 || atoi(argv[2]) < 0) quit("usage: decode MODEL.insitu NEW_TOKENS TOKEN...");
  int64_t length = argc - 3;
  const int64_t end = length + atoi(argv[2]);
  int64_t* tokens = allocate(end, sizeof *tokens);
  int64_t* positions = allocate(end, sizeof *positions);
  int64_t* mask = allocate(end, sizeof *mask);
  for (int64_t i = 0; i < end; ++i) {
    tokens[i] = i < length ? atoll(argv[3 + i]) : 0;
    positions[i] = i;
    mask[i] = 1;
  }

  insitu_model* model = NULL;
  insitu_state* state = NULL;
  check(insitu_model_load(argv[1], /*threads=*/0, &model));
  check(insitu_state_new(model, &state));
  DLTensor* inputs = allocate(insitu_model_input_count(model), sizeof *inputs);
  DLTensor* outputs = allocate(insitu_model_output_count(model), sizeof *outputs);
  const insitu_port* result = insitu_model_output(model, 0);
  if (result->ndim != 3 || result->dtype.bits != 32) quit("the first output is no float32 logits");
  int64_t logits_shape[] = {1, 1, result->shape[2]};
  float* logits = allocate(logits_shape[2], sizeof *logits);
  outputs[0] = tensor(logits, result, logits_shape);

  for (; length < end; ++length) {
    const int64_t past = insitu_state_length(state);
    int64_t fresh_shape[] = {1, length - past};
    int64_t whole_shape[] = {1, length};
    for (size_t i = 0; i < insitu_model_input_count(model); ++i) {
      const insitu_port* port = insitu_model_input(model, i);
      if (port->carried) continue;
      if (port->ndim != 2 || port->dtype.bits != 64) quit("an input is no int64 matrix");
      if (strcmp(port->name, "attention_mask") == 0) {
        inputs[i] = tensor(mask, port, whole_shape);
      } else {
        int64_t* values = strcmp(port->name, "position_ids") == 0 ? positions : tokens;
        inputs[i] = tensor(values + past, port, fresh_shape);
      }
    }
    check(insitu_model_run(model, inputs, outputs, /*workspace=*/NULL, 0, state));
    for (int64_t token = 0; token < logits_shape[2]; ++token) {
      if (logits[token] > logits[tokens[length]]) tokens[length] = token;
    }
    printf("%lld\n", (long long)tokens[length]);
  }

  insitu_state_free(state);
  insitu_model_free(model);
  void* buffers[] = {tokens, positions, mask, inputs, outputs, logits};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; ++i) free(buffers[i]);
  return 0;
}
