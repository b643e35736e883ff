/* The C interface of libinsitu_runtime, which loads and calls `.insitu` artifacts.

   One loaded model serves any number of threads at once. No function aborts or throws: each that
   can fail returns a status, and `insitu_last_error` then has the message, and
   `insitu_last_error_code` the kind of fault. */
#ifndef INSITU_RUNTIME_H
#define INSITU_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum insitu_status {
  INSITU_OK = 0,
  INSITU_ERROR = 1,          /* A fault in a file or an argument, or too little memory. */
  INSITU_INTERNAL_ERROR = 70 /* A fault of insitu's own. */
} insitu_status;

/* The kind of a failure. Its status is INSITU_INTERNAL_ERROR for the last of these, and
   INSITU_ERROR for the others. Later versions may add more. */
typedef enum insitu_error_code {
  INSITU_CODE_NONE = 0,
  INSITU_CODE_FAILED = 1, /* None of the others, as when the sizes of a call do not agree. */
  INSITU_CODE_INVALID_ARGUMENT = 2, /* A wrong name, type, shape or buffer, or an index. */
  INSITU_CODE_MISSING_INPUT = 3,
  INSITU_CODE_NO_SUCH_FILE = 4,
  INSITU_CODE_FILE_ACCESS = 5,   /* The system refuses to read the file. */
  INSITU_CODE_INVALID_FILE = 6,  /* It is damaged, cut short or no artifact. */
  INSITU_CODE_UNSUPPORTED = 7,   /* As an artifact for another CPU, or a newer one. */
  INSITU_CODE_NEEDS_VARIANT = 9, /* The artifact has no variant for this call. */
  INSITU_CODE_OUT_OF_MEMORY = 10,
  INSITU_CODE_INTERNAL = 13
} insitu_error_code;

enum {
  INSITU_WORKSPACE_ALIGNMENT = 64,
  INSITU_DLPACK_BOOL = 6 /* kDLBool, which older DLPack headers lack. */
};

typedef struct insitu_model insitu_model;
typedef struct insitu_state insitu_state;

/* An input or an output. It lives as long as its model. */
typedef struct insitu_port {
  const char* name;
  DLDataType dtype;
  int ndim;
  const int64_t* shape;         /* -1 for a symbolic dimension. */
  const char* const* dim_names; /* How each symbolic dimension is written; "" for the others. */
  int donated;                  /* A call may overwrite this input. */
  int carried;                  /* It lives in a state. */
} insitu_port;

/* The value of a symbolic size. */
typedef struct insitu_size {
  const char* name;
  int64_t value;
} insitu_size;

const char* insitu_version(void);
/* The message of this thread's last failure, valid until its next. */
const char* insitu_last_error(void);
insitu_error_code insitu_last_error_code(void);

/* Makes the random operators of every model repeat their numbers from here on. Without it, each
   call takes a seed from the system. */
void insitu_set_seed(uint64_t seed);

/* An artifact is native code: load only one that you trust. `threads` is how many a call may use;
   0 means the cores that the process may use. The file is read whole and its checksums are tested,
   so nothing that happens to it later matters. */
insitu_status insitu_model_load(const char* path, int threads, insitu_model** model);
/* The same, but the weights are mapped read-only, so that processes share them. Nothing may then
   write into the file or cut it short while the model lives; renaming another over it is safe. */
insitu_status insitu_model_load_mmap(const char* path, int threads, insitu_model** model);
/* The bytes must outlive the model. Weights are copied unless `bytes` is aligned to 64. */
insitu_status insitu_model_load_memory(const void* bytes, size_t size, int threads,
                                       insitu_model** model);
void insitu_model_free(insitu_model* model);
/* If `flush` is not 0, later calls take subnormal operands and results for zero, on all of their
   threads. The caller's own flush-to-zero and rounding modes never affect a call. */
insitu_status insitu_model_flush_subnormals(insitu_model* model, int flush);

size_t insitu_model_input_count(const insitu_model* model);
size_t insitu_model_output_count(const insitu_model* model);
/* NULL if `index` is out of range. */
const insitu_port* insitu_model_input(const insitu_model* model, size_t index);
const insitu_port* insitu_model_output(const insitu_model* model, size_t index);

/* The value of one of an ONNX model's `metadata_props`, or NULL if it has none of this key. */
const char* insitu_model_metadata(const insitu_model* model, const char* key);

/* All the working memory of one call. `sizes` must name every symbolic size of the inputs. */
insitu_status insitu_model_workspace_size(const insitu_model* model, const insitu_size* sizes,
                                          size_t size_count, size_t* bytes);
/* Writes the output's `ndim` dimensions, with -1 for one that depends on data. */
insitu_status insitu_model_output_shape(const insitu_model* model, const insitu_size* sizes,
                                        size_t size_count, size_t index, int64_t* shape);

/* Calls the model, with a tensor for each input and each output, in order.

   Outputs are the caller's own: row-major, of the right shape, and apart from every other tensor.
   If `workspace` is NULL the model uses an arena of its own. `state` may be NULL unless the model
   carries tensors, whose places in `inputs` and `outputs` are then ignored.

   Given a workspace and row-major inputs, a call allocates nothing, unless it is the first to
   overlap so many other calls or the model has sizes that depend on data. */
insitu_status insitu_model_run(const insitu_model* model, const DLTensor* inputs,
                               const DLTensor* outputs, void* workspace, size_t workspace_bytes,
                               insitu_state* state);
/* The same, but it allocates the outputs, so their shapes may depend on data. Call each one's
   deleter when done with it. With a state, a carried output is NULL. */
insitu_status insitu_model_run_allocating(const insitu_model* model, const DLTensor* inputs,
                                          DLManagedTensor** outputs, insitu_state* state);

/* One of the calls of a batch, with the arguments of `insitu_model_run_allocating`. */
typedef struct insitu_call {
  const DLTensor* inputs;
  DLManagedTensor** outputs;
  insitu_state* state;
} insitu_call;

/* Makes independent calls as one, each with its own sizes and state, and gives each the bits that
   it would get alone. An artifact that was compiled with `--ragged` reads its weights once for all.

   After an error there are no outputs, and every state is as it was. `failed` may be NULL; it
   receives the position of the bad call, or `count` if no one call was at fault. */
insitu_status insitu_model_run_many(const insitu_model* model, const insitu_call* calls,
                                    size_t count, size_t* failed);

/* The carried tensors of one sequence of calls, empty at first. One thread may use it at a time. */
insitu_status insitu_state_new(const insitu_model* model, insitu_state** state);
void insitu_state_free(insitu_state* state);
/* Both copy. `name` is the carried input's. */
insitu_status insitu_state_write(insitu_state* state, const char* name, const DLTensor* tensor);
insitu_status insitu_state_read(insitu_state* state, const char* name, DLManagedTensor** tensor);
/* The extent of the dimension that grows; and keeping only its first `length` positions. */
int64_t insitu_state_length(const insitu_state* state);
insitu_status insitu_state_rewind(insitu_state* state, int64_t length);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
