/* The C interface of the generation engine. It is in libinsitu, which has the compiler too, and all
   of runtime.h: link that in place of libinsitu_runtime.

   One generator serves any number of threads at once, and their texts share its steps. Errors are
   reported as runtime.h describes. */
#ifndef INSITU_GENERATION_H
#define INSITU_GENERATION_H

#include <insitu/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct insitu_generator insitu_generator;
typedef struct insitu_stream insitu_stream;

/* A field that is zero or NULL takes its default. */
typedef struct insitu_generator_options {
  int threads;
  int64_t max_length;      /* The most tokens of a text, with its prompt. */
  const char* settings;    /* A JSON object of those that take the place of the model's own. */
  const char* state_dtype; /* Of the caches, such as "float16". */
  const char* weights;     /* "int8" or "int4" rounds the weights. */
  int64_t prefix_bytes;    /* The most that kept prefixes may hold; -1 keeps none. */
  int no_speculation;
} insitu_generator_options;

typedef struct insitu_named_tensor {
  const char* name;
  DLTensor tensor;
} insitu_named_tensor;

/* A field that is zero or NULL takes its default. Nothing here is used after the stream is open. */
typedef struct insitu_request {
  const int64_t* prompt;
  size_t prompt_length;
  int64_t max_new_tokens;
  const char* settings; /* A JSON object, such as {"temperature": 0.8, "seed": 1}. */
  const insitu_named_tensor* encoder_inputs;
  size_t encoder_input_count;
  int with_logprobs;   /* Each token gets its log-probability, */
  int likeliest_count; /* and so many of the likeliest tokens with theirs. */
  int is_masked;       /* Each call of `insitu_stream_next` says which tokens are allowed. */
} insitu_request;

typedef struct insitu_logprob {
  int64_t id;
  float logprob;
} insitu_logprob;

typedef struct insitu_token {
  int64_t id; /* -1 once the text has ended. */
  float logprob;
  const insitu_logprob* likeliest; /* Valid until the stream's next token. */
  size_t likeliest_count;
} insitu_token;

typedef enum insitu_finish {
  INSITU_FINISH_NONE = 0, /* The text goes on, or was cancelled, or failed. */
  INSITU_FINISH_STOP = 1,
  INSITU_FINISH_LENGTH = 2
} insitu_finish;

/* `path` is an exporter's folder, a checkpoint's folder or a GGUF file. It is compiled through the
   disk cache. `options` may be NULL. */
insitu_status insitu_generator_open(const char* path, const insitu_generator_options* options,
                                    insitu_generator** generator);
/* Its open streams stay usable. */
void insitu_generator_free(insitu_generator* generator);
int64_t insitu_generator_vocabulary_size(const insitu_generator* generator);
int64_t insitu_generator_max_length(const insitu_generator* generator);

insitu_status insitu_stream_open(const insitu_generator* generator, const insitu_request* request,
                                 insitu_stream** stream);
/* Waits for the next token. One thread may read a stream at a time. `allowed` is NULL unless the
   stream is masked, and then has a flag for each token of the vocabulary. */
insitu_status insitu_stream_next(insitu_stream* stream, const uint8_t* allowed,
                                 insitu_token* token);
insitu_finish insitu_stream_finish(const insitu_stream* stream);
/* How many of the prompt's tokens were not read again. */
int64_t insitu_stream_reused_tokens(const insitu_stream* stream);
/* Ends the text. Any thread may call it, also while another waits in `insitu_stream_next`. */
void insitu_stream_cancel(insitu_stream* stream);
void insitu_stream_free(insitu_stream* stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
